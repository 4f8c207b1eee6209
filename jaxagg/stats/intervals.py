"""Intervals over plain arrays whose first axis is the seed."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from .. import checks
from ..pytree import Array

_GAUSSIAN_CURVES = 10_000  # fixes a simultaneous band's level to about ±0.002
BATCH = 1 << 22  # random values held at once


class Interval(NamedTuple):
    """An estimate and the two ends of its interval, as arrays of one shape."""

    estimate: Array
    lower: Array
    upper: Array


def array_band(values: Array, kind: str = "mean", level: float = 0.95, axis: int = 0) -> Interval:
    """`band` for a plain array. It works inside `jit` and `vmap`, where the other arguments must be static.

    Args:
        values: One entry for each seed along `axis`. A NaN among them gives NaN.
        kind: "mean" or "quantile".
        level: The confidence, or the share of seeds between the quantiles.
        axis: The seeds' axis.
    """
    kinds = {"mean": mean_interval, "quantile": quantile_interval}
    xp = _namespace(values)
    values = xp.moveaxis(xp.asarray(values, float), axis, 0)
    checks.count("the number of seeds", len(values))
    return kinds[checks.choice("kind", kind, kinds)](values, check_level(level))


def _namespace(values: Array) -> Any:
    return jnp if isinstance(values, jax.core.Tracer) else np


def check_level(level: float) -> float:
    return checks.number("level", level, 0, 1, "()")


def tails(level: float) -> np.ndarray:
    return np.array([1 - level, 1 + level]) / 2


def mean_interval(values: Array, level: float) -> Interval:
    seeds, xp = len(values), _namespace(values)
    # Measured from one of the seeds, equal values have no spread at all.
    centred = values - values[0]
    offset = centred.mean(0)
    centred -= offset
    second = xp.einsum("i...,i...->...", centred, centred) / seeds
    third = xp.einsum("i...,i...,i...->...", centred, centred, centred) / seeds
    skewness = third / xp.where(second**1.5 > 0, second**1.5, 1)
    return from_moments(values[0] + offset, second * (seeds / max(seeds - 1, 1)), skewness, seeds, level)


def from_moments(mean: Array, variance: Array, skewness: Array, seeds: Array, level: float) -> Interval:
    """Student's interval, stretched on the side of the long tail.

    A skewed sample that misses its tail has both a low mean and a low variance. So, as in Wilson's interval
    for a proportion, the variance is taken at the end of the interval: d standard errors up, it is larger
    by the factor 1 + d · skewness/√n. The end solves d² = t² (1 + d · skewness/√n).
    """
    t = special.stdtrit(seeds - 1, tails(level)[1])
    reach = t * (variance / seeds) ** 0.5
    lean = t * skewness / (2 * seeds**0.5)
    down, up = ((abs(lean) + side * lean) / 2 for side in (-1, 1))
    return Interval(
        mean, mean - reach * (down + (1 + down**2) ** 0.5), mean + reach * (up + (1 + up**2) ** 0.5)
    )


def quantile_interval(values: Array, level: float) -> Interval:
    levels = np.array([0.5, *tails(level)])
    if _namespace(values) is jnp:
        return Interval(*jnp.quantile(values, levels, axis=0))
    return Interval(*np.quantile(np.asfortranarray(values), levels, axis=0))


def trimmed_interval(values: np.ndarray, level: float) -> Interval:
    """The interquartile mean, with Student's interval from the Winsorised variance."""
    seeds, cut = len(values), len(values) // 4
    kept = seeds - 2 * cut
    middle = np.partition(np.asfortranarray(values), [cut, seeds - cut - 1], axis=0)[cut : seeds - cut]
    spread = seeds * values.clip(middle[0], middle[-1]).var(0) / max(kept - 1, 1)
    return from_moments(middle.mean(0), spread, 0.0, kept, level)


def simultaneous_interval(curves: np.ndarray, level: float) -> Interval:
    """The interval of the mean, at the pointwise level that gives `level` over all times at once.

    That level comes from the largest deviation of Gaussian curves with the seeds' correlations.
    """
    varying = curves[:, np.ptp(curves, axis=0) > 0]
    if varying.shape[1] < 2:
        return mean_interval(curves, level)
    varying -= varying.mean(0)
    varying /= np.linalg.norm(varying, axis=0)
    # A thin factor of the correlation matrix: with few seeds, the curves themselves.
    factor = varying if len(varying) <= varying.shape[1] else _square_root(varying.T @ varying)
    generator, step, peaks = np.random.default_rng(0), max(BATCH // factor.shape[1], 1), []
    for first in range(0, _GAUSSIAN_CURVES, step):
        gaussian = generator.standard_normal((min(step, _GAUSSIAN_CURVES - first), len(factor))) @ factor
        peaks.append(np.abs(gaussian, out=gaussian).max(1))
    largest = np.quantile(np.concatenate(peaks), level)
    return mean_interval(curves, max(level, math.erf(largest / math.sqrt(2))))


def _square_root(matrix: np.ndarray) -> np.ndarray:
    eigenvalues, vectors = np.linalg.eigh(matrix)
    return (vectors * np.sqrt(eigenvalues.clip(0))) @ vectors.T


def share_interval(flags: np.ndarray, level: float) -> Interval:
    """The share of true flags, with the Clopper–Pearson interval, which never covers too seldom."""
    hits, misses = flags.sum(0), len(flags) - flags.sum(0)
    low, high = tails(level)
    lower = np.where(hits > 0, special.betaincinv(hits, misses + 1, low), 0)
    return Interval(
        hits / len(flags), lower, np.where(misses > 0, special.betaincinv(hits + 1, misses, high), 1)
    )
