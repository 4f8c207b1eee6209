"""The answer to a question that may have no exact one."""

import dataclasses
from collections.abc import Iterator

from .linear import ConvergenceError


@dataclasses.dataclass(frozen=True)
class Interval:
    """Certified bounds on a number, up to float64 rounding. They are equal where the number is exact.

    It unpacks as `lower, upper`, supports `x in interval`, and converts with `float` if it is exact.
    """

    lower: float
    upper: float

    def __post_init__(self) -> None:
        vars(self).update(lower=float(self.lower), upper=float(self.upper))

    @staticmethod
    def between(lower: float, upper: float, scale: float) -> "Interval":
        """Bounds that were found apart, and so may cross by a rounding error in numbers of size `scale`."""
        if not lower <= upper + 1e-7 * scale:
            raise ConvergenceError(f"rounding errors put a lower bound, {lower}, above an upper one, {upper}")
        return Interval(min(lower, upper), max(lower, upper))

    def raised(self, offset: float) -> "Interval":
        return Interval(self.lower + offset, self.upper + offset)

    def __str__(self) -> str:
        return f"{self.lower:.6g}" if self.is_exact else f"[{self.lower:.6g}, {self.upper:.6g}]"

    @property
    def is_exact(self) -> bool:
        return self.lower == self.upper

    @property
    def width(self) -> float:
        return 0.0 if self.is_exact else self.upper - self.lower

    def __iter__(self) -> Iterator[float]:
        return iter((self.lower, self.upper))

    def __contains__(self, value: float) -> bool:
        return bool(self.lower <= value <= self.upper)

    def __float__(self) -> float:
        if not self.is_exact:
            raise ValueError(
                f"the number is only known to lie in [{self.lower}, {self.upper}]: use .lower or .upper"
            )
        return self.lower
