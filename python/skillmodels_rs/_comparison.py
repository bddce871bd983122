"""The report of `compare`."""

from dataclasses import dataclass

_VALUE_TOLERANCE = 1e-10
_GRADIENT_TOLERANCE = 1e-8


@dataclass(frozen=True, repr=False)
class Comparison:
    """Our likelihood beside skillmodels'.

    A difference is the largest one, relative to skillmodels' largest entry. A time is
    that of one `loglike_and_gradient`, after compiling.
    """

    loglike: float
    skillmodels_loglike: float
    loglike_difference: float
    contributions_difference: float
    gradient_difference: float
    seconds: float
    skillmodels_seconds: float
    path: str
    notes: tuple[str, ...]

    @property
    def agrees(self) -> bool:
        """Whether the values agree to 1e-10 and the gradients to 1e-8."""
        return (
            self.loglike_difference <= _VALUE_TOLERANCE
            and self.contributions_difference <= _VALUE_TOLERANCE
            and self.gradient_difference <= _GRADIENT_TOLERANCE
        )

    @property
    def speedup(self) -> float:
        return self.skillmodels_seconds / self.seconds

    def __repr__(self) -> str:
        lines = [
            f"skillmodels-rs and skillmodels {'agree' if self.agrees else 'DIFFER'}.",
            f"log-likelihood:       {self.loglike:.6f} "
            f"(skillmodels: {self.skillmodels_loglike:.6f})",
            f"relative differences: {self.loglike_difference:.0e} in the value, "
            f"{self.contributions_difference:.0e} in the contributions, "
            f"{self.gradient_difference:.0e} in the gradient",
            f"value and gradient:   {1e3 * self.seconds:.2f} ms "
            f"(skillmodels: {1e3 * self.skillmodels_seconds:.2f} ms), {self.speedup:.0f}× faster",
            f"path:                 {self.path}",
            *(f"note: {note}" for note in self.notes),
        ]
        return "\n".join(lines)
