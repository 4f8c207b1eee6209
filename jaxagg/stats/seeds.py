"""Reads the seeds out of a result, whether it holds curves or a summary, finished or not."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from .. import checks
from .intervals import Interval
from .summary import CHECK, check_value

# A result, or one of its variables, or anything else that has a value for each seed.
Source: TypeAlias = xr.Dataset | xr.DataArray

_TIMES = "episode", "step"


def time_name(data: Source) -> str | None:
    """The time dimension, if there is one."""
    return next((name for name in _TIMES if name in data.dims), None)


def quantity(result: Source, of: str) -> dict[str, Any]:
    """Attributes that say what a variable measures."""
    if "quantity" in result.attrs:
        return {key: result.attrs[key] for key in ("quantity", "regret_kind") if key in result.attrs}
    name = str(result.name or "value") if isinstance(result, xr.DataArray) else of
    if name == "regret" and (kind := result.attrs.get("regret_kind")):
        return {"quantity": f"{kind} regret", "regret_kind": kind}
    return {"quantity": name.replace("_", " ")}


def is_summary(result: Source, of: str) -> bool:
    return isinstance(result, xr.Dataset) and of not in result and f"{of}_mean" in result


def per_seed(result: Source, of: str, needed_by: str) -> xr.DataArray:
    """The variable `of`, with a seed dimension and the attributes of `quantity`."""
    if not isinstance(result, Source):
        raise TypeError(f"result must be an xarray Dataset or DataArray, not {type(result).__name__}")
    if is_summary(result, of):
        raise ValueError(
            f'{needed_by} needs each seed\'s curve, but this result was made with keep="summary". '
            "Run without that, or use ja.stats.final(result) for each seed's last value"
        )
    values = result if isinstance(result, xr.DataArray) else _variable(result, of)
    if "seed" not in values.coords and "seed" not in values.dims:
        raise ValueError(f"{values.name or 'result'} has no seed dimension, only {values.dims}")
    values = values if "seed" in values.dims else values.expand_dims("seed")
    return values.drop_attrs(deep=False).assign_attrs(quantity(result, of))


def _variable(result: xr.Dataset, of: str) -> xr.DataArray:
    if of == "regret" and of not in result:
        reason = str(result.attrs.get("no_regret_because", "it has no comparator")).rstrip(".")
        raise ValueError(f'this result holds no regret: {reason}. Its reward is there, as of="reward"')
    return result[checks.choice("of", of, list(map(str, result.data_vars)))]


def final(result: Source, of: str = "regret") -> xr.DataArray:
    """Each seed's value at the last time, from either form of result; NaN where a seed has not got there."""
    if is_summary(result, of):
        if not _ends_with_the_run(result):
            raise ValueError(
                'with keep="summary", seeds have values only at the end of the run, which was cut off'
            )
        last = _stored_final(result, of)
        # Arithmetic with the times, such as result / result.episode, gives every variable that dimension.
        return last.isel({time: -1}, drop=True) if (time := time_name(last)) else last
    values = per_seed(result, of, "final")
    time = time_name(values)
    return values.isel({time: -1}) if time else values


def saved_times(data: Source) -> list[int]:
    """The saved times, also where a single one was selected."""
    return next((np.ravel(data[name]).tolist() for name in _TIMES if name in data.coords), [])


def _ends_with_the_run(result: Source) -> bool:
    return all(time == result.attrs.get("length", time) for time in saved_times(result)[-1:])


def _stored_final(result: Source, of: str) -> xr.DataArray:
    return per_seed(result[f"final_{of}"].assign_attrs(quantity(result, of)).rename(of), of, "final")


def with_checks(result: xr.Dataset) -> xr.Dataset:
    """Gives a summary from the first release its check values, if its last point shows it to be unchanged."""
    for of in ("regret", "reward"):
        if is_summary(result, of) and CHECK.format(of) not in result:
            with contextlib.suppress(ValueError, KeyError):
                summarised_seeds(result, of)
                values = check_value(result[f"{of}_mean"], result[f"{of}_variance"])
                result = result.assign({CHECK.format(of): values.drop_attrs(deep=False)})
    return result


def summarised_seeds(result: Source, of: str) -> xr.DataArray:
    """The number of seeds behind a summary's curves, which must still be those of its final values."""
    last, mean = _stored_final(result, of), result[f"{of}_mean"]
    has_end, has_checks = saved_times(result) and _ends_with_the_run(result), CHECK.format(of) in result
    if (
        last.sizes["seed"] != result.attrs.get("num_seeds", last.sizes["seed"])
        or time_name(last)
        or "seed" in mean.dims
        or (has_checks and _fails_checks(result, of))
        or (has_end and _differs_from_final(result, of, last))
    ):
        raise ValueError(
            f"{of}_mean and {of}_variance are not those of the seeds in final_{of}. A summary covers "
            "every seed as it was run, so seeds cannot be selected from it, and it cannot be rescaled "
            "or averaged. Do that to ja.stats.final(result), or rescale the band"
        )
    if not (has_end or has_checks):
        raise ValueError(
            f"this summary has neither its last time nor {CHECK.format(of)}, so nothing shows that it has "
            "not been rescaled. Take the band of the whole summary, and select times from that"
        )
    return last.count("seed")


def _fails_checks(result: Source, of: str) -> bool:
    mean = result[f"{of}_mean"]
    agrees = abs(check_value(mean, result[f"{of}_variance"]) - result[CHECK.format(of)]) <= 1e-11
    return not (agrees | mean.isnull()).all()


def _differs_from_final(result: Source, of: str, last: xr.DataArray) -> bool:
    time, seeds = time_name(result), last.count("seed")
    end = result.isel({time: -1}) if time else result
    mean, variance = end[f"{of}_mean"], end[f"{of}_variance"]
    scatter, rounding = ((last - mean) ** 2).sum("seed"), 1e-24 * (last**2).sum("seed")
    wrong_mean = abs(last.sum("seed") - seeds * mean) > 1e-9 * abs(last).sum("seed")
    return bool((wrong_mean | (abs(scatter - (seeds - 1) * variance) > 1e-6 * scatter + rounding)).any())


def over_seeds(values: xr.DataArray, interval: Callable[[np.ndarray], Interval]) -> xr.Dataset:
    """Applies `interval` to each setting's [seeds, points].

    Where a run is unfinished it gets the seeds that have come furthest, as far as they have come. So every
    point of a curve rests on the same seeds.
    """
    time = time_name(values)
    values = values.transpose(..., "seed", *[time] if time else [])
    table = values.to_numpy() if time else values.to_numpy()[..., None]
    checks.count("the number of seeds", table.shape[-2])
    settings = table.shape[:-2]
    ends, seeds = np.full((3, *settings, table.shape[-1]), np.nan), np.zeros(settings, int)
    for setting in np.ndindex(settings):
        curves = np.asarray(table[setting], float)
        known = ~np.isnan(curves)
        reached = known.any(0)
        if not known.all():
            curves = curves[np.ix_((known == reached).all(1), reached)]
        if curves.size:
            ends[:, *setting][:, reached], seeds[setting] = interval(curves), len(curves)
    like = values.isel(seed=0, drop=True)
    arrays = (xr.DataArray(end.reshape(like.shape), like.coords, like.dims) for end in ends)
    return to_dataset(Interval(*arrays), xr.Variable(like.dims[: len(settings)], seeds), values.attrs)


def to_dataset(interval: Interval, seeds: Any, attrs: dict[str, Any]) -> xr.Dataset:
    variables = {name: end.drop_attrs(deep=False) for name, end in interval._asdict().items()}
    return xr.Dataset(variables | {"seeds": seeds}, attrs=dict(attrs))


def labelled(found: xr.Dataset, kind: str, level: float, description: str) -> xr.Dataset:
    """Records what a band or interval is. `description` may use {quantity} and {percent}."""
    counts = found["seeds"].to_numpy()
    counts = counts[counts > 0] if counts.any() else counts
    seeds = " to ".join(f"{count:,}" for count in np.unique([counts.min(), counts.max()]))
    if seeds == "1":
        description = description.split(", with ")[0]
    text = description.format(quantity=found.attrs["quantity"], percent=f"{100 * level:.10g}%")
    return found.assign_attrs(kind=kind, level=level, label=f"{text}; {seeds} seed{'s' * (seeds != '1')}")
