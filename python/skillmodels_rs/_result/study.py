"""All that a result knows beyond its estimates."""

from typing import TYPE_CHECKING, NamedTuple

from skillmodels_rs._data.panel import Panel
from skillmodels_rs._filter.sample import Vector
from skillmodels_rs._fit.clusters import Sampling
from skillmodels_rs._fit.restrictions import Restrictions
from skillmodels_rs._fit.verdict import Verdict

if TYPE_CHECKING:
    from skillmodels_rs._skillmodels.likelihood import Likelihood


class Study(NamedTuple):
    likelihood: "Likelihood"
    restrictions: Restrictions
    is_linear: bool
    """Whether the restrictions are the constraints themselves, and not their tangents."""
    panel: Panel
    """Unlike the likelihood's, it has the measurements of those without weight."""
    sampling: Sampling
    shows_progress: bool | None

    def judge(self, params: Vector) -> Verdict:
        estimate = self.likelihood.estimator(self.restrictions).at(params)
        return Verdict(estimate, self.likelihood.index)
