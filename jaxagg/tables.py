"""Reads and writes of tables at indices known to be in range.

`table[i]` and `table.at[i].set(x)` work on both engines too. These skip their handling of negative and
out-of-range indices, and accept NumPy tables.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from .pytree import Array

_IN_RANGE = lax.GatherScatterMode.PROMISE_IN_BOUNDS
_SHORT = 8


def _coordinates(index: tuple[Array, ...]) -> Array:
    # Unsigned, so that the clamp which keeps every access in its table is one instruction.
    return jnp.stack(jnp.broadcast_arrays(*(jnp.asarray(i).astype(jnp.uint32) for i in index)), axis=-1)


def read(table: Array, *index: Array) -> Array:
    """`table[index]`. An axis of length 1 is broadcast: any index reads its only entry."""
    table = jnp.asarray(table)
    single = tuple(axis for axis in range(len(index)) if table.shape[axis] == 1)
    batch = jnp.broadcast_shapes(*map(jnp.shape, index))
    table, index = lax.squeeze(table, single), tuple(i for axis, i in enumerate(index) if axis not in single)
    indexed, row = tuple(range(len(index))), table.shape[len(index) :]
    if index:
        coordinates = _coordinates(index)
        row_axes = tuple(range(coordinates.ndim - 1, coordinates.ndim - 1 + len(row)))
        axes = lax.GatherDimensionNumbers(row_axes, indexed, indexed)
        table = lax.gather(table, coordinates, axes, (1,) * len(index) + row, mode=_IN_RANGE)
    return jnp.broadcast_to(table, batch + row)


def write(table: Array, index: tuple[Array, ...], value: Array) -> Array:
    """`table.at[index].set(value)` for one entry."""
    every = tuple(range(table.ndim))
    axes = lax.ScatterDimensionNumbers((), every, every)
    entry = jnp.asarray(value, table.dtype)
    return lax.scatter(table, _coordinates(index), entry, axes, unique_indices=True, mode=_IN_RANGE)


def pick(row: Array, index: Array) -> Array:
    """`row[index]` for a short row, by comparisons, which vectorise across lanes where a load cannot."""
    if len(row) > _SHORT:
        return read(row, index)
    value = row[0]
    for position in range(1, len(row)):
        value = jnp.where(index == position, row[position], value)
    return value


def expected(probabilities: Array, values: Array) -> Array:
    """The sum of products over the last axis. XLA fuses a few terms with their neighbours, but no `sum`."""
    if (count := probabilities.shape[-1]) > _SHORT or probabilities.size > 2 * _SHORT**2:
        return (probabilities * values).sum(-1)
    return functools.reduce(jnp.add, (probabilities[..., k] * values[..., k] for k in range(count)))


def for_every_state(function: Callable[[Array, Array], Array], stages: int, states: int) -> Array:
    """`function(state, stage)` as a table [stages, states, ...]."""
    over_both = jax.vmap(jax.vmap(function, (0, None)), (None, 0))
    return over_both(jnp.arange(states, dtype=jnp.int32), jnp.arange(stages, dtype=jnp.int32))
