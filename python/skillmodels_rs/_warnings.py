"""The categories of our warnings."""


class SkillmodelsDiffersWarning(UserWarning):
    """skillmodels gives another result for this input, and its result is wrong."""


class FitWarning(UserWarning):
    """A fit has not converged, or some of its parameters have no standard error."""
