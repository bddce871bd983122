"""The three passes over the data: values, values with the gradient, and scores."""

from functools import cached_property
from typing import Any, Literal

import jax
import jax.numpy as jnp

from skillmodels_rs import _dispatch
from skillmodels_rs._filter import stepwise
from skillmodels_rs._filter.model import Data, Model
from skillmodels_rs._kernel import Kernel, row, shared

Pass = Literal["values", "gradient", "scores"]


class Passes:
    """`values` gives each row's log-likelihood, `gradient` also the gradient of their
    sum, and `scores` each row's gradient. Only `values` can be differentiated."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @property
    def is_fused(self) -> bool:
        return self.model.description is not None

    @cached_property
    def kernels(self) -> dict[str, Kernel]:
        model = self.model
        outputs = {
            "values": (row(),),
            "gradient": (row(), shared(model.n_params)),
            "scores": (row(model.n_params),),
        }
        return {
            name: Kernel(
                "filter",
                f'{{"filter":{{"model":{model.description},"pass":"{name}"}}}}',
                model.operands(),
                outputs[name],
                stepwise=self._stepwise,
                n_data=len(Data._fields),
            )
            for name in outputs
        }

    def _stepwise(self, *operands: Any) -> list[Any]:
        return [stepwise.contributions(self.model, Data(*operands[:-1]), operands[-1])]

    def run(self, name: Pass, data: Data, params: Any) -> list[Any]:
        if self.is_fused:
            return _dispatch.run(self.kernels[name], [*data, params])
        if name == "values":
            return self._stepwise(*data, params)
        if name == "gradient":
            (values,), pull_back = jax.vjp(lambda p: self._stepwise(*data, p), params)
            return [values, *pull_back([jnp.ones_like(values)])]

        def one(params: jax.Array, individual: Data) -> Any:
            return self._stepwise(*(x[None] for x in individual), params)[0][0]

        return [jax.vmap(jax.grad(one), (None, 0))(params, data)]
