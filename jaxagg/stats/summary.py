"""Moments and quantiles of many curves in bounded memory, with the same bits however the seeds are split.

Floats are summed as integers, which never round, and quantiles come from counts on a fixed grid.
"""

import dataclasses
import functools
import math
import operator
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

_GRID_BITS = 10  # of a float's 52 fraction bits, those that name its bin
_DROPPED = 52 - _GRID_BITS
_KEY_BITS = 13 + _GRID_BITS  # a bin's sign, exponent and fraction, and room for rounding up
_ZERO_BIN = 1 << (_KEY_BITS - 1)
_HALF = 26  # a fraction splits into halves, whose products fit in 52 bits
_HALF_MASK = (1 << _HALF) - 1
_LONGEST_RUN = 1 << 12  # so many 52-bit numbers add up within 64 bits
_BLOCK = 1 << 15  # values handled at once, few enough to stay in the cache
_LARGEST = 1e150  # its square is still a float
_POWERS = np.array([1, 2, 1, 2, 3])[:, None]  # of the values, in each row of `sums`
_NO_EXPONENT = 2047

QUANTILE_ERROR = 2.0 ** -(_GRID_BITS + 1)
CHECK = "{}_check"  # the variable of a summary that holds `check_value`


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What `keep="summary"` holds of one setting's curves. Make one with `of`, and merge two with `+`.

    The mean and variance are exact, rounded once. The skewness is that of the values cut to 8 digits. A
    quantile is that of the values rounded by at most `QUANTILE_ERROR`, 0.05%. Every statistic is NaN at a
    point where some value is NaN or beyond ±1e150.

    Attributes:
        count: The number of seeds.
    """

    count: int
    least: np.ndarray  # [points]
    greatest: np.ndarray  # [points]
    sums: np.ndarray  # [5, points] Python integers: Σx and Σx², then Σy, Σy² and Σy³ for y, x cut short
    exponent: int  # the least biased exponent of any value; sums count in the last bit of such a float
    bins: np.ndarray  # increasing keys, each a point and a place on the grid
    bin_counts: np.ndarray

    @classmethod
    def of(cls, values: Any) -> Self:
        """Summarises `values` [seeds, points]."""
        values = np.asarray(values, np.float64)
        if values.ndim != 2 or not values.shape[1]:
            raise ValueError(f"values must have shape [seeds, points], not {values.shape}")
        if not len(values):
            far, none = np.full(values.shape[1], np.inf), np.zeros(0, np.int64)
            return cls(0, far, -far, np.zeros((5, len(far)), object), _NO_EXPONENT, none, none)
        pieces = (cls._of_piece(values[first : first + _BLOCK]) for first in range(0, len(values), _BLOCK))
        return functools.reduce(operator.add, pieces)

    @classmethod
    def _of_piece(cls, values: np.ndarray) -> Self:
        seeds, points = values.shape
        least, greatest = values.min(0) + 0.0, values.max(0) + 0.0  # adding 0 turns −0 into 0
        usable = (least > -_LARGEST) & (greatest < _LARGEST)
        least[~usable] = greatest[~usable] = np.nan
        runs, histograms, step = [], [], _BLOCK // seeds
        for first in range(0, points, step):
            block = np.add(values[:, first : first + step].T, 0.0, order="C")
            block[~usable[first : first + step]] = 0
            bits = _sorted_by_bin(block.view(np.int64))
            runs.append(_run_sums(bits, first))
            histograms.append(_histogram(bits, first))
        sums, exponent = _power_sums(np.hstack(runs))
        bins, bin_counts = np.hstack(histograms)
        return cls(seeds, least, greatest, sums, exponent, bins, bin_counts)

    def __add__(self, other: Self) -> Self:
        if len(self.least) != len(other.least):
            raise ValueError(f"cannot add summaries of {len(self.least)} and {len(other.least)} points")
        exponent = min(self.exponent, other.exponent)
        mine, theirs = (part.sums << _POWERS * (part.exponent - exponent) for part in (self, other))
        ends = np.minimum(self.least, other.least), np.maximum(self.greatest, other.greatest)
        return type(self)(
            self.count + other.count, *ends, mine + theirs, exponent, *_merged_bins(self, other)
        )

    def at(self, points: np.ndarray) -> Self:
        """The summary of some of the points, given by their increasing positions."""
        point, place = np.divmod(self.bins, 1 << _KEY_BITS)
        kept = np.isin(point, points)
        return dataclasses.replace(
            self,
            least=self.least[points],
            greatest=self.greatest[points],
            sums=self.sums[:, points],
            bins=(points.searchsorted(point[kept]) << _KEY_BITS) + place[kept],
            bin_counts=self.bin_counts[kept],
        )

    def __repr__(self) -> str:
        return f"Summary({self.count} seeds, {len(self.least)} points)"

    @property
    def mean(self) -> np.ndarray:
        """[points]"""
        return self._ratio(self.sums[0], self.count, power=1)

    @property
    def variance(self) -> np.ndarray:
        """[points], with `ddof=1`."""
        n, (first, second) = self.count, self.sums[:2]
        return self._ratio(n * second - first * first, n * (n - 1), power=2)

    @property
    def skewness(self) -> np.ndarray:
        """[points]: m₃/m₂^1.5 of the central moments, and 0 where the values are equal."""
        n, (first, second, third) = self.count, self.sums[2:]
        spread = n * second - first * first
        lean = n * n * third - first * (n * second + 2 * spread)
        squared = (lean * np.abs(lean) / np.maximum(spread**3, 1)).astype(float)
        return self._where_known(np.sign(squared) * np.sqrt(np.abs(squared)))

    def quantiles(self, levels: Any) -> np.ndarray:
        """[levels, points], interpolated as by `np.quantile`."""
        levels = np.asarray(levels, float)[..., None]
        if not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"levels must lie in [0, 1], not {levels[..., 0]}")
        if not self.count:
            return levels * np.full_like(self.least, np.nan)
        rank = levels * (self.count - 1)
        ranks = np.stack([np.floor(rank), np.ceil(rank)]).astype(np.int64)
        ranks = ranks + self.count * np.arange(len(self.least))
        place = (
            self.bins[self.bin_counts.cumsum().searchsorted(ranks, "right")] % (1 << _KEY_BITS) - _ZERO_BIN
        )
        below, above = np.copysign((np.abs(place) << _DROPPED).view(np.float64), place)
        return np.clip(below + rank % 1 * (above - below), self.least, self.greatest)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Plain numeric arrays, from which `from_arrays` makes the same summary."""
        width = max(total.bit_length() for total in self.sums.flat) // 8 + 1
        digits = b"".join(total.to_bytes(width, "little", signed=True) for total in self.sums.flat)
        arrays = {name: np.asarray(value) for name, value in vars(self).items()}
        return arrays | {"sums": np.frombuffer(digits, np.uint8).reshape(*self.sums.shape, width)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """The inverse of `to_arrays`."""
        stored: dict[str, Any] = {field.name: arrays[field.name] for field in dataclasses.fields(cls)}
        rows = [
            [int.from_bytes(total.tobytes(), "little", signed=True) for total in row]
            for row in stored["sums"]
        ]
        stored.update(
            count=int(stored["count"]), exponent=int(stored["exponent"]), sums=np.array(rows, object)
        )
        return cls(**stored)

    def _ratio(self, totals: np.ndarray, divisor: int, power: int) -> np.ndarray:
        if not divisor:
            return np.full_like(self.least, math.nan)
        shift = power * (self.exponent - 1075)
        return self._where_known(((totals << max(shift, 0)) / (divisor << max(-shift, 0))).astype(float))

    def _where_known(self, values: np.ndarray) -> np.ndarray:
        return np.where(np.isfinite(self.least), values, np.nan)


def _sorted_by_bin(bits: np.ndarray) -> np.ndarray:
    """Sorts each row of floats by its leading 32 bits. On 16-bit keys NumPy uses a fast radix sort."""
    keys = bits ^ (bits >> 63)  # negative floats run backwards
    order = np.lexsort([(keys >> 32).astype(np.uint16), ((keys >> 48) ^ (bits >> 63 << 15)).astype(np.int16)])
    return bits.ravel()[order + bits.shape[1] * np.arange(len(bits))[:, None]]


def _runs(labels: np.ndarray, longest: int) -> tuple[np.ndarray, np.ndarray]:
    """The flat start, and the length, of each run of equal labels within a row."""
    is_start = np.ones(labels.shape, bool)
    np.not_equal(labels[:, 1:], labels[:, :-1], out=is_start[:, 1:])
    is_start[:, ::longest] = True
    starts = np.flatnonzero(is_start)
    return starts, np.diff(starts, append=labels.size)


def _histogram(bits: np.ndarray, first_point: int) -> np.ndarray:
    """[2, bins]: the keys and counts of sorted rows of floats, given as their bits."""
    rounded = (bits + (1 << (_DROPPED - 1))) >> _DROPPED
    starts, counts = _runs(rounded, _BLOCK)
    place = rounded.ravel()[starts]
    place = np.where(place < 0, -(1 << (63 - _DROPPED)) - place, place)  # from sign and magnitude
    keys = ((first_point + starts // bits.shape[1]) << _KEY_BITS) + _ZERO_BIN + place
    return np.stack([keys, counts])


def _run_sums(bits: np.ndarray, first_point: int) -> np.ndarray:
    """[10, runs]: for runs of one sign and exponent, sums of products of the halves of the fractions."""
    words = bits.view(np.uint64)
    heads = words >> 52
    starts, counts = _runs(heads, _LONGEST_RUN)
    high, low = (words.ravel() >> _HALF) & _HALF_MASK, words.ravel() & _HALF_MASK
    square = high * high
    terms = high, low, square, high * low, low * low, (square >> _HALF) * high, (square & _HALF_MASK) * high
    about = first_point + starts // bits.shape[1], heads.ravel()[starts], counts
    sums = [np.add.reduceat(term, starts) for term in terms]
    return np.stack([*about, *sums], dtype=np.uint64, casting="unsafe")


def _power_sums(runs: np.ndarray) -> tuple[np.ndarray, int]:
    """A summary's `sums` and `exponent`, from `_run_sums`. Subnormal values count as 0."""
    point, head = runs[:2].astype(np.int64)
    n, h, l, hh, hl, ll, hhh_high, hhh_low = runs[2:].astype(object)  # noqa: E741
    # Put back the leading 1 that a float leaves out: y = one + h, and x = one · y + l.
    one = 1 << _HALF
    y = one * n + h
    yy = one * (y + h) + hh
    yyy = one * (yy + one * h + 2 * hh + hhh_high) + hhh_low
    xx = one * (one * (yy + 2 * l) + 2 * hl) + ll
    sums = np.stack([one * y + l, xx, y, yy, yyy])
    exponents, signs = head & 2047, np.where(head >> 11, -1, 1)
    least = int(exponents.min(where=exponents > 0, initial=_NO_EXPONENT))
    sums = (sums * ((exponents > 0) * signs) ** _POWERS) << _POWERS * np.maximum(exponents - least, 0)
    return np.add.reduceat(sums, np.flatnonzero(np.diff(point, prepend=-1)), axis=1), least


def _merged_bins(first: Summary, second: Summary) -> tuple[np.ndarray, np.ndarray]:
    large, small = (first, second) if len(first.bins) >= len(second.bins) else (second, first)
    at = large.bins.searchsorted(small.bins)
    known = large.bins.take(at, mode="clip") == small.bins
    new = np.flatnonzero(~known)
    counts = large.bin_counts.copy()
    np.add.at(counts, at[known], small.bin_counts[known])
    return np.insert(large.bins, at[new], small.bins[new]), np.insert(counts, at[new], small.bin_counts[new])


def check_value(mean: Any, variance: Any) -> Any:
    """A number that a summary keeps beside each mean and variance, to show whether they have been changed.

    Arithmetic on a Dataset treats every variable alike, which is wrong for a variance. This function is far
    from linear at every scale, so after such arithmetic the stored number is no longer its value.
    """
    deviation = np.sqrt(np.fmax(variance, 0))  # one seed has a variance of NaN
    return np.log(np.hypot(mean, deviation) + np.abs(mean + deviation) + 1e-300)
