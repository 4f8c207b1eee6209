"""Curves against time, with bands across seeds."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from .. import checks
from ..stats import bands
from ..stats.seeds import time_name
from . import overlay, style
from .facets import Facets, Series, assign


def regret(
    result: xr.Dataset,
    *,
    hue: str | None = None,
    col: str | None = None,
    row: str | None = None,
    kind: str = "mean",
    level: float = 0.95,
    logx: bool = False,
    logy: bool | None = None,
    bound: overlay.Request = False,
    ax: Axes | None = None,
    caption: bool = True,
) -> Figure:
    """Cumulative regret against time. The caption says what the band is.

    Args:
        result: From `run` or `sweep`.
        hue: The axis to show in colour. By default the only one that `col` and `row` leave.
        col: The axis to show as columns of panels.
        row: The axis to show as rows.
        kind: The band, as for `ja.stats.band`.
        level: Its level.
        logx: Whether time is on a log scale.
        logy: Whether regret is. By default only with a bound, which would otherwise flatten the curves.
        bound: True draws each setting's bound. A dict also supplies arguments of it, such as
            `{"averaging_time": 5}`, and one from `ja.bounds` is drawn as it is. The legend and caption say
            if a setting is outside the bound's conditions.
        ax: Axes to draw on, in place of a new figure.
        caption: False leaves out the small print, for a figure that has a caption of its own.
    """
    logx, caption = checks.flag("logx", logx), checks.flag("caption", caption)
    logy = None if logy is None else checks.flag("logy", logy)
    found = bands.band(result, kind, level)
    time = _time(found)
    bounds = overlay.overlays(result, bound)
    facets = Facets(found["seeds"], assign(found["seeds"], ["hue"], hue=hue, col=col, row=row), ax)
    lines = _draw(facets, found, time, logx, bounds is not None if logy is None else logy)
    extras, sentences = [], [found.attrs["label"]]
    if bounds is not None:
        for series in facets:
            if drawn := bounds.isel(series.index).item().bound:
                series.ax.plot(found[time], drawn(found[time]), color=series.colour, **overlay.LOOK)
        extras.append((Line2D([], [], color="0.3", **overlay.LOOK), overlay.legend_label(bounds, "bound")))
        sentences += overlay.sentences(bounds, "Dashed:", time)
    facets.label_axes(time.capitalize(), f"Cumulative {found.attrs['quantity']}")
    facets.add_legend(lines, extras)
    return facets.finish(sentences, caption)


def average_reward(
    result: xr.Dataset,
    *,
    hue: str | None = None,
    col: str | None = None,
    row: str | None = None,
    kind: str = "mean",
    level: float = 0.95,
    logx: bool = False,
    ax: Axes | None = None,
    caption: bool = True,
) -> Figure:
    """Reward per step, or per episode, averaged from the start, beside the comparator if there is one.

    The arguments are those of `regret`. Without `logx`, the first 0.5% of the run is left out: it is too
    narrow to see, and its swings would set the scale.
    """
    logx, caption = checks.flag("logx", logx), checks.flag("caption", caption)
    found = bands.band(result, kind, level, of="reward")
    time = _time(found)
    found = found.isel({time: found[time] >= (0 if logx else 0.005) * found[time][-1]})
    found = found.assign({name: found[name] / found[time] for name in ("estimate", "lower", "upper")})
    facets = Facets(found["seeds"], assign(found["seeds"], ["hue"], hue=hue, col=col, row=row), ax)
    lines, extras = _draw(facets, found, time, logx, logy=False), []
    if "comparator" in result.variables and result["comparator"].notnull().any():
        comparator = result["comparator"].broadcast_like(found["seeds"])
        differs = facets.hue is not None and (comparator != comparator.isel({facets.hue: 0})).any()
        for series in facets:
            colour = series.colour if differs else "0.3"
            series.ax.axhline(
                comparator.isel(series.index).item(), color=colour, linestyle=":", linewidth=1.2
            )
            series.ax.autoscale(axis="y")  # or the line may lie on the frame
        extras.append((Line2D([], [], color="0.3", linestyle=":", linewidth=1.2), "comparator"))
    facets.label_axes(time.capitalize(), f"Average reward per {time}")
    facets.add_legend(lines, extras)
    return facets.finish([found.attrs["label"].replace("reward", f"reward per {time}")], caption)


def _time(found: xr.Dataset) -> str:
    if (time := time_name(found)) is None:
        raise ValueError("result must have an episode or step dimension to plot against")
    return time


def _draw(facets: Facets, found: xr.Dataset, time: str, logx: bool, logy: bool) -> list[Any]:
    lines = [_curve(series, found.isel(series.index), time, logy) for series in facets]
    for ax in facets.axes.flat:
        style.tidy(ax)
        ax.margins(x=0)
        if logx:
            ax.set_xscale("log")
        else:
            ax.set_xlim(left=0)
            ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], integer=True))
            ax.xaxis.set_major_formatter(EngFormatter(sep=""))
        if logy:
            ax.set_yscale("log")
    return lines


def _curve(series: Series, found: xr.Dataset, time: str, logy: bool) -> Any:
    times, estimate = found[time].to_numpy(), found["estimate"].to_numpy()
    if logy:
        estimate = np.where(estimate > 0, estimate, np.nan)
    series.ax.fill_between(
        times, found["lower"], found["upper"], color=series.colour, alpha=0.22, linewidth=0
    )
    marker = "o" if np.isfinite(estimate).sum() == 1 else ""
    if marker:  # a line and a band need two points
        series.ax.vlines(times, found["lower"], found["upper"], color=series.colour, linewidth=1.2)
    return series.ax.plot(
        times, estimate, color=series.colour, linewidth=1.5, marker=marker, label=series.label
    )[0]
