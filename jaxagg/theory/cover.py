"""Optimal covers of numbers by intervals of one width, and the spread of numbers within given cells."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..checks import is_traced
from ..pytree import Array
from .grain import EVEN


class Rounding(NamedTuple):
    """How far apart two equal values of Q* may come out: a few last bits from each backup.

    Attributes:
        backups: The horizon.
        grain: That of the rewards. Values that are more than a thousandth of it apart are never equal.
        largest: The size of the largest value.
    """

    backups: int
    grain: Array
    largest: Array

    def slack(self, values: Array, width: Array, xp: Any = np) -> Array:
        """What is added to the width of an interval that starts at each of `values`."""
        ordinary = EVEN * xp.minimum(self.grain, self.largest / EVEN)
        size = xp.minimum(xp.maximum(abs(values), ordinary), self.largest)
        return xp.minimum(8 * self.backups * xp.spacing(size), self.grain / EVEN) + 4 * xp.spacing(width)

    def reach(self, values: Array, width: Array, xp: Any = np) -> Array:
        return _reach(values, width + self.slack(values, width, xp), xp)


def _reach(values: Array, width: Array, xp: Any = np) -> Array:
    """`values + width`, rounded down. Beside a huge value, rounding up could add more than the width."""
    ends = values + width
    return xp.where(ends - values > width, xp.nextafter(ends, -np.inf), ends)


def _starts(ordered: np.ndarray, reach: Callable[[Array], Array], most: int) -> np.ndarray:
    """Where each interval of the greedy cover starts, and last the first value that `most` of them miss."""
    few = 100 * most < len(ordered)  # a search in Python costs as much as 100 in NumPy
    beyond = None if few else ordered.searchsorted(reach(ordered), "right").data
    starts, start = [0], 0
    for _ in range(most):
        start = beyond[start] if beyond else int(ordered.searchsorted(reach(ordered[start]), "right"))
        starts.append(start)
        if start == len(ordered):
            break
    return np.array(starts)


def cover(values: np.ndarray, width: float, rounding: Rounding) -> np.ndarray:
    """The fewest cells, each no wider than `width`, for each row. Cells are numbered by rising value."""
    cells = np.empty(values.shape, np.int32)
    for row, labels in zip(values, cells, strict=True):
        order = row.argsort()
        starts = _starts(row[order], functools.partial(rounding.reach, width=width), len(row))
        labels[order] = np.arange(len(starts) - 1).repeat(starts[1:] - starts[:-1])
    return cells


def traced_cover(values: Array, width: Array, rounding: Rounding, most: int) -> tuple[Array, Array]:
    """`cover` in JAX, and the largest spread within a cell. Values that `most` cells miss get cell `most`."""

    def cover_row(row: Array, ordered: Array) -> tuple[Array, Array]:
        def add_cell(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            count, starts = carry
            reach = rounding.reach(*jax.lax.stop_gradient((ordered[starts[count]], width)), jnp)
            beyond = jnp.searchsorted(ordered[:-1], reach, "right")
            return count + 1, starts.at[count + 1].set(beyond)

        first = 0, jnp.full(most + 1, len(row), jnp.int32).at[0].set(0)
        _, starts = jax.lax.while_loop(lambda c: (c[0] < most) & (c[1][c[0]] < len(row)), add_cell, first)
        lowest = ordered[starts]
        cells = jnp.searchsorted(lowest, row, "right").astype(jnp.int32) - 1
        return cells, (row - lowest[cells]).max()

    xp = jnp if is_traced(values) else np  # known values are sorted once, and not at every call
    ordered = xp.pad(xp.sort(values), ((0, 0), (0, 1)), constant_values=np.inf)
    cells, spreads = jax.vmap(cover_row)(values, ordered)
    return cells, spreads.max()


def least_width(values: np.ndarray, cells: int, rounding: Rounding) -> float:
    """The least width, to within rounding, at which `cover` has at most `cells` cells in every row."""
    width = 0.0
    # A row needs a search only if it beats all before it. Rows of wide range are the likeliest to.
    for ordered in np.sort(values)[np.argsort(-np.ptp(values, axis=-1))]:
        if _starts(ordered, functools.partial(rounding.reach, width=width), cells)[-1] < len(ordered):
            width = _bisect(ordered, cells, width, rounding)
    return width


def _bisect(ordered: np.ndarray, cells: int, low: float, rounding: Rounding) -> float:
    """Each trial moves an end to the nearest width at which the cover changes, so the two ends meet."""
    high = (ordered[-1] - ordered[0]) / cells
    while high - low > rounding.slack(0.0, high):
        middle = (low + high) / 2
        starts = _starts(ordered, functools.partial(_reach, width=middle), cells)
        first = ordered[starts[:-1]]
        if starts[-1] == len(ordered):
            high = min(middle, (ordered[starts[1:] - 1] - first).max())
        else:
            low = max(middle, (ordered[starts[1:]] - first).min())
    return float(high)


def widest_cell(values: np.ndarray, cells: np.ndarray) -> tuple[float, int, int]:
    """The largest spread of one row's values within one cell, with that row and that cell.

    A value of −inf belongs to a missing action, and does not count.
    """
    rows, size = len(cells), int(cells.max()) + 1
    slots = (cells + size * np.arange(rows)[:, None]).ravel()
    top, bottom = np.full(rows * size, -np.inf), np.full(rows * size, np.inf)
    np.maximum.at(top, slots, values.ravel())
    np.minimum.at(bottom, slots, np.where(values > -np.inf, values, np.inf).ravel())
    worst = int((top - bottom).argmax())
    return float(top[worst] - bottom[worst]), *divmod(worst, size)
