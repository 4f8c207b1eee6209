"""Optimal covers of numbers by intervals of one width, and the spread of numbers within given cells."""

import jax
import jax.numpy as jnp
import numpy as np

from ..checks import is_traced
from ..pytree import Array


def _starts(ordered: np.ndarray, width: float, most: int) -> np.ndarray:
    """Where each interval of the greedy cover starts, and last the first value that `most` of them miss."""
    few = 40 * most < len(ordered)  # a search in Python costs as much as 40 in NumPy
    beyond = None if few else ordered.searchsorted(ordered + width, "right").data
    starts, start = [0], 0
    for _ in range(most):
        start = beyond[start] if beyond else int(ordered.searchsorted(ordered[start] + width, "right"))
        starts.append(start)
        if start == len(ordered):
            break
    return np.array(starts)


def cover(values: np.ndarray, width: float) -> np.ndarray:
    """The fewest cells, each no wider than `width`, for each row. Cells are numbered by rising value."""
    cells = np.empty(values.shape, np.int32)
    for row, labels in zip(values, cells, strict=True):
        order = row.argsort()
        starts = _starts(row[order], width, len(row))
        labels[order] = np.arange(len(starts) - 1).repeat(starts[1:] - starts[:-1])
    return cells


def traced_cover(values: Array, width: Array, most: int) -> tuple[Array, Array]:
    """`cover` in JAX, and the largest spread within a cell. Values that `most` cells miss get cell `most`."""

    def cover_row(row: Array, ordered: Array) -> tuple[Array, Array]:
        def add_cell(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            count, starts = carry
            beyond = jnp.searchsorted(ordered[:-1], ordered[starts[count]] + width, "right")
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


def least_width(values: np.ndarray, cells: int, slack: float) -> float:
    """The least width at which `cover(values, width + slack)` has at most `cells` cells in every row.

    `slack` must exceed the rounding error of a sum of two values, and is the accuracy of the answer.
    """
    width = 0.0
    # A row needs a search only if it beats all before it. Rows of wide range are the likeliest to.
    for ordered in np.sort(values)[np.argsort(-np.ptp(values, axis=-1))]:
        if _starts(ordered, width + slack, cells)[-1] < len(ordered):
            width = _bisect(ordered, cells, width, slack)
    return width


def _bisect(ordered: np.ndarray, cells: int, low: float, slack: float) -> float:
    """Each trial moves an end to the nearest width at which the cover changes, so the two ends meet."""
    high = (ordered[-1] - ordered[0]) / cells
    while high - low > slack:
        middle = (low + high) / 2
        starts = _starts(ordered, middle, cells)
        first = ordered[starts[:-1]]
        if starts[-1] == len(ordered):
            high = min(middle, (ordered[starts[1:] - 1] - first).max())
        else:
            low = max(middle, (ordered[starts[1:]] - first).min())
    return float(high)


def widest_cell(values: np.ndarray, cells: np.ndarray) -> tuple[float, int, int]:
    """The largest spread of one row's values within one cell, with that row and that cell."""
    rows, size = len(cells), int(cells.max()) + 1
    slots = (cells + size * np.arange(rows)[:, None]).ravel()
    top, bottom = np.full(rows * size, -np.inf), np.full(rows * size, np.inf)
    np.maximum.at(top, slots, values.ravel())
    np.minimum.at(bottom, slots, values.ravel())
    worst = int((top - bottom).argmax())
    return float(top[worst] - bottom[worst]), *divmod(worst, size)
