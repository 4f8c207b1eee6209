"""Bands and intervals across the seeds of a result. Each comes back in the form that `band` describes."""

import reprlib

import numpy as np
import xarray as xr

from .. import checks
from . import intervals
from .intervals import Interval, check_level
from .resampling import MOST_RESAMPLES, Statistic, bootstrap_interval
from .seeds import (
    Source,
    final,
    is_summary,
    labelled,
    over_seeds,
    per_seed,
    quantity,
    saved_times,
    summarised_seeds,
    to_dataset,
)

_KINDS = {
    "mean": (intervals.mean_interval, "mean {quantity}, with a {percent} confidence interval"),
    "quantile": (intervals.quantile_interval, "median {quantity}, with the middle {percent} of seeds"),
    "simultaneous": (
        intervals.simultaneous_interval,
        "mean {quantity}, with a {percent} confidence band for the whole curve",
    ),
    "bootstrap": (bootstrap_interval, "mean {quantity}, with a {percent} bootstrap interval"),
    "iqm": (
        intervals.trimmed_interval,
        "interquartile mean of {quantity}, with a {percent} confidence interval",
    ),
}


def band(result: Source, kind: str = "mean", level: float = 0.95, *, of: str = "regret") -> xr.Dataset:
    """A curve for each setting, with a band across seeds.

    Args:
        result: From `run` or `sweep`, or any DataArray with a seed dimension.
        kind: "mean", a confidence interval of the mean at each time; "quantile", the median and the middle
            `level` of the seeds; "simultaneous", a confidence band for the whole mean curve; "bootstrap",
            a BCa interval of the mean; or "iqm", a confidence interval of the interquartile mean. The last
            three need each seed's curve.
        level: The confidence, or the share of seeds between the quantiles.
        of: "regret", "reward", or another variable that has a seed dimension.

    Returns:
        A Dataset of `estimate`, `lower` and `upper`, and the number of `seeds` that each setting's rest on.
        Its attributes are `kind`, `level`, `quantity`, `regret_kind` (for regret) and a `label` for captions.
    """
    interval, description = _KINDS[checks.choice("kind", kind, _KINDS)]
    level = check_level(level)
    if is_summary(result, of) and kind in ("mean", "quantile"):
        seeds = summarised_seeds(result, of)
        ends = (
            _stored_mean(result, of, seeds, level) if kind == "mean" else _stored_quantiles(result, of, level)
        )
        found = to_dataset(ends, seeds, quantity(result, of))
    else:
        found = over_seeds(per_seed(result, of, f"kind={kind!r}"), lambda curves: interval(curves, level))
    return labelled(found, kind, level, description)


def _stored_mean(result: Source, of: str, seeds: xr.DataArray, level: float) -> Interval:
    mean, variance, skewness = (result[f"{of}_{name}"] for name in ("mean", "variance", "skewness"))
    return intervals.from_moments(mean, variance, skewness, seeds.broadcast_like(mean), level)


def _stored_quantiles(result: Source, of: str, level: float) -> Interval:
    stored = result["quantile"].to_numpy()
    matches = np.abs(stored - np.array([0.5, *intervals.tails(level)])[:, None]) < 1e-9
    if not matches.any(1).all():
        levels = ", ".join(f"{2 * upper - 1:.6g}" for upper in stored[stored > 0.5])
        raise ValueError(
            f'with keep="summary" the level of a quantile band is one of {levels}, not {level:g}'
        )
    return Interval(*(result[f"{of}_quantiles"].isel(quantile=i, drop=True) for i in matches.argmax(1)))


def interquartile_mean(result: Source, level: float = 0.95, *, of: str = "regret") -> xr.Dataset:
    """The mean of the middle half of the seeds' final values. It ignores the rare seeds that never learn."""
    return band(final(result, of), "iqm", level)


def share(result: Source, level: float = 0.95, *, of: str = "optimism_failed") -> xr.Dataset:
    """The share of seeds for which something is true, with its Clopper–Pearson interval.

    Unlike that of `band`, the interval keeps its width when all the seeds agree.

    Args:
        result: From `run` or `sweep`, or a DataArray of true and false with a seed dimension.
        level: The confidence.
        of: The variable, whose values must be true or false.
    """
    level, flags = check_level(level), per_seed(result, of, "share")
    if not (flags.isin([0, 1]) | flags.isnull()).all():
        raise ValueError(
            f"share needs values that are true or false, but {flags.attrs['quantity']} has others"
        )
    found = over_seeds(flags, lambda values: intervals.share_interval(values, level))
    return labelled(
        found, "share", level, "share of seeds with {quantity}, with a {percent} confidence interval"
    )


def bootstrap(
    result: Source,
    statistic: Statistic = np.mean,
    level: float = 0.95,
    *,
    of: str = "regret",
    resamples: int = 2000,
    seed: int = 0,
) -> xr.Dataset:
    """A bias-corrected and accelerated (BCa) bootstrap interval for any statistic of the final values.

    Args:
        result: As for `band`.
        statistic: Called as `statistic(values, axis=0)`, like `np.median`.
        level: The confidence.
        of: As for `band`.
        resamples: How many times the seeds are drawn with replacement.
        seed: Of those draws.
    """
    if not callable(statistic):
        raise TypeError(f"statistic must be a function such as np.median, not {statistic!r}")
    level = check_level(level)
    resamples, seed = checks.count("resamples", resamples, 100, MOST_RESAMPLES), checks.count("seed", seed, 0)
    found = over_seeds(
        final(result, of), lambda values: bootstrap_interval(values, level, statistic, resamples, seed)
    )
    name = getattr(statistic, "__name__", "statistic")
    return labelled(found, "bootstrap", level, name + " of {quantity}, with a {percent} bootstrap interval")


def paired_difference(
    result: Source, baseline: Source, kind: str = "mean", level: float = 0.95, *, of: str = "regret"
) -> xr.Dataset:
    """The `band` of `result` minus `baseline`, seed by seed, so that the luck they share cancels.

    With `keep="summary"` it compares final values alone.

    Args:
        result: As for `band`.
        baseline: With the same seeds and times, such as `result.sel(epsilon=0)`.
        kind: As for `band`.
        level: As for `band`.
        of: As for `band`.
    """
    if is_summary(result, of) or is_summary(baseline, of):
        first, second = final(result, of), final(baseline, of)
        _check_same("lengths", saved_times(result)[-1:], saved_times(baseline)[-1:])
    else:
        first, second = (per_seed(side, of, "paired_difference") for side in (result, baseline))
        _check_same("times", saved_times(first), saved_times(second))
    _check_same("quantities", first.attrs["quantity"], second.attrs["quantity"])
    for name in set(first.indexes) & set(second.indexes):
        _check_same(f"values of {name}", set(first.indexes[name]), set(second.indexes[name]))
    attrs = first.attrs | {"quantity": f"paired difference in {first.attrs['quantity']}"}
    return band((first - second).assign_attrs(attrs), kind, level)


def _check_same(what: str, first: object, second: object) -> None:
    if first != second:
        raise ValueError(
            f"result and baseline cannot be paired, because their {what} differ: "
            f"{reprlib.repr(first)} and {reprlib.repr(second)}"
        )
