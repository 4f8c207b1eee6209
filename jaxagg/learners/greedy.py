"""Greedy choice among action values."""

import functools
import itertools

import jax.numpy as jnp

from ..pytree import Array
from ..rng import Rng
from ..tables import pick

TIES = ("random", "first")
_UNROLLED = 16  # XLA makes a kernel of each reduction, but fuses a few comparisons with their neighbours


def best_value(values: Array) -> Array:
    return functools.reduce(jnp.maximum, list(values)) if len(values) <= _UNROLLED else values.max()


def _running_ties(values: Array) -> Array:
    """How many of the actions up to each are best."""
    best = (values == best_value(values)).astype(jnp.int32)
    return list(itertools.accumulate(best)) if len(values) <= _UNROLLED else best.cumsum()


def greedy_action(values: Array, rng: Rng, ties: str = "random", stream: Array = 0) -> Array:
    """An action of greatest value. If a value is NaN the result is out of range, which stops the run."""
    running = _running_ties(values)
    rank = rng.integer(running[-1], stream=stream) if ties == "random" else 0
    if isinstance(running, list):
        return sum((count <= rank).astype(jnp.int32) for count in running)
    return (running <= rank).sum(dtype=jnp.int32)


def random_action(values: Array, rng: Rng, some_missing: bool) -> Array:
    """A uniform action. If `some_missing`, it is one of those whose value is not −inf."""
    return greedy_action(_offered_alike(values), rng) if some_missing else rng.integer(len(values))


def random_probabilities(values: Array, some_missing: bool) -> Array:
    """The distribution of `random_action`."""
    return (
        greedy_probabilities(_offered_alike(values))
        if some_missing
        else jnp.full(len(values), 1 / len(values))
    )


def _offered_alike(values: Array) -> Array:
    return (values != -jnp.inf).astype(jnp.int32)


def greedy_probabilities(values: Array, ties: str = "random") -> Array:
    """The distribution of `greedy_action`."""
    best, running = values == best_value(values), _running_ties(values)
    if ties == "first":
        return (best & (jnp.asarray(running) == 1)).astype(float)
    return jnp.where(best, pick(1 / jnp.arange(1.0, len(values) + 1), running[-1] - 1), 0.0)
