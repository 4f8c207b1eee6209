"""Plots with one mark for each setting."""

import itertools
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from .. import checks
from ..stats import bands, growth
from ..stats.seeds import final, time_name
from . import overlay, style
from .facets import Facets, Series, assign

_ERRORS = {"measured_epsilon": "Measured ε", "measured_distortion": "Measured distortion Δ"}
_MOST_TICKS = 10


def late_regret(
    result: xr.Dataset,
    *,
    x: str | None = None,
    hue: str | None = None,
    col: str | None = None,
    row: str | None = None,
    last: float = 0.25,
    kind: str = "mean",
    level: float = 0.95,
    logx: bool = False,
    logy: bool = False,
    bound: overlay.Request = False,
    ax: Axes | None = None,
    caption: bool = True,
) -> Figure:
    """Regret per episode or step at the end of the run, against the measured ε or Δ that explains it.

    The one axis that `hue`, `col` and `row` leave gives the points of a line. Where Δ is known only within
    bounds, the point is at the upper one and a bar reaches to the lower.

    Args:
        result: From `sweep`.
        x: Another number to plot against: an axis, or a variable such as "num_cells".
        hue: As for `regret`, like the arguments not listed here.
        last: The share of the run to use, as for `ja.stats.late_regret`.
        bound: As for `regret`. It draws the bound's lasting slope, such as 6εH.
    """
    logx, logy, caption = (
        checks.flag("logx", logx),
        checks.flag("logy", logy),
        checks.flag("caption", caption),
    )
    found = growth.late_regret(result, kind, level, last=last)
    time, seeds = str(time_name(result)), found["seeds"]
    x, positions = _positions(result, x, seeds)
    found = found.assign(_x=positions)
    if x == "measured_distortion" and "measured_distortion_lower" in result.variables:
        found["_x_lower"] = result["measured_distortion_lower"].broadcast_like(seeds)
    bounds = overlay.overlays(result, bound)
    along = x if x in seeds.dims else None
    facets = Facets(seeds, assign(seeds, ["hue" if along else "x"], x=along, hue=hue, col=col, row=row), ax)
    marks = [_points(series, found.isel(series.index)) for series in facets]
    extras, sentences = (
        [],
        [f"{found.attrs['label']}; {time}s {found.window[0] + 1:,} to {found.window[1]:,}"],
    )
    if missing := int(positions.isnull().sum()):
        sentences.append(f"{missing} of {seeds.size} settings have no {x} and are not drawn")
    if hidden := int((((positions <= 0) & logx) | ((found["estimate"] <= 0) & logy)).sum()):
        sentences.append(f"{hidden} of {seeds.size} settings lie at or below 0, off the log scale")
    if bounds is not None:
        for series in facets:
            _slopes(series, positions.isel(series.index), bounds.isel(series.index))
        label = overlay.legend_label(bounds, "bound's slope")
        extras.append((Line2D([], [], color="0.3", **overlay.LOOK), label))
        sentences += overlay.sentences(bounds, "Dashed: the lasting slope of the", time)
    for panel in facets.axes.flat:
        style.tidy(panel)
        panel.set(xscale="log" if logx else "linear", yscale="log" if logy else "linear")
        if not logx:
            panel.locator_params(axis="x", nbins=5)
    facets.label_axes(_ERRORS.get(x, x), style.capitalised(found.attrs["quantity"]))
    facets.add_legend(marks, extras)
    return facets.finish(sentences, caption)


def _positions(result: xr.Dataset, x: str | None, settings: xr.DataArray) -> tuple[str, xr.DataArray]:
    options = [str(name) for name, v in result.variables.items() if set(v.dims) <= set(settings.dims)]
    options = [name for name in options if result[name].dtype.kind in "iuf"]
    x = x or next((name for name in _ERRORS if name in options and result[name].notnull().any()), None)
    if x is None:
        raise ValueError(f"this result has no measured ε or Δ. Choose x= from {options}")
    return x, result[checks.choice("x", x, options)].broadcast_like(settings)


def _points(series: Series, found: xr.Dataset) -> Any:
    order = np.argsort(np.ravel(found["_x"]))
    x, estimate, lower, upper = (
        np.ravel(found[name])[order] for name in ("_x", "estimate", "lower", "upper")
    )
    series.ax.vlines(x, lower, upper, color=series.colour, linewidth=1.2)
    if "_x_lower" in found:
        series.ax.hlines(estimate, np.ravel(found["_x_lower"])[order], x, color=series.colour, alpha=0.5)
    return series.ax.plot(
        x, estimate, "o-", color=series.colour, markersize=4, linewidth=1, label=series.label
    )[0]


def _slopes(series: Series, positions: xr.DataArray, bounds: xr.DataArray) -> None:
    slopes = np.array([found.bound.slope if found.bound else np.nan for found in bounds.values.flat])
    order = np.argsort(np.ravel(positions))
    series.ax.plot(np.ravel(positions)[order], slopes[order], color=series.colour, **overlay.LOOK)


def heatmap(
    result: xr.Dataset,
    x: str | None = None,
    y: str | None = None,
    *,
    col: str | None = None,
    row: str | None = None,
    of: str = "regret",
    log: bool = False,
    ax: Axes | None = None,
    caption: bool = True,
) -> Figure:
    """A number for each pair of values of two axes: by default, mean final regret.

    Args:
        result: From `sweep`; or a statistic of it, such as `ja.stats.regret_exponent(result)`.
        x: The axis to lay across. With `y`, by default the two that `col` and `row` leave.
        y: The axis to lay upward.
        col: As for `regret`, like `row`, `ax` and `caption`.
        of: The variable whose final mean is shown.
        log: Whether colours follow a log scale.
    """
    log, caption = checks.flag("log", log), checks.flag("caption", caption)
    found = result if "estimate" in result else bands.band(final(result, of))
    found = found.isel({time: -1}) if (time := time_name(found)) else found
    values = found["estimate"]
    roles = assign(values, ["x", "y"], x=x, y=y, col=col, row=row)
    if (x := roles["x"]) is None or (y := roles["y"]) is None:
        raise ValueError(f"a heat map needs two axes, as x= and y=; the result has {list(values.dims)}")
    if values.isnull().all() or (log and (values <= 0).any()):
        raise ValueError(
            "log=True needs positive values" if values.notnull().any() else "no setting has finished"
        )
    facets = Facets(values, roles, ax)
    norm = (LogNorm if log else Normalize)(float(values.min()), float(values.max()))
    images = [_tiles(series.ax, values.isel(series.index).transpose(y, x), norm) for series in facets]
    bar = facets.axes[0, 0].figure.colorbar(images[0], ax=facets.axes)
    bar.set_label(style.capitalised(found.attrs["quantity"]), **style.PLAIN)
    facets.label_axes(x, y)
    if facets.owns_figure:
        _make_room_for_ticks(facets.axes[-1, 0])
    # The label's middle clause describes an interval, which a colour cannot show.
    described, _, seeds = found.attrs["label"].rpartition("; ")
    what = described.rsplit(", with ", 1)[0]
    when = [f" at {name} {int(found[name]):,}" for name in ("episode", "step") if name in found.coords]
    return facets.finish(
        [f"{what}{''.join(when)}; {seeds}" + ". Grey: no value" * bool(values.isnull().any())], caption
    )


def _make_room_for_ticks(ax: Axes) -> None:
    figure = style.figure_of(ax)
    width = max(label.get_window_extent().width for label in ax.get_yticklabels())
    height = max(label.get_window_extent().height for label in ax.get_xticklabels())
    figure.set_size_inches(figure.get_size_inches() + np.array([width, height]) / figure.dpi - [0.4, 0.15])


def _tiles(ax: Axes, values: xr.DataArray, norm: Normalize) -> Any:
    colour_map, table = mpl.colormaps["viridis"].with_extremes(bad="0.85"), values.to_numpy()
    image = ax.imshow(table, colour_map, norm, origin="lower", aspect="auto", interpolation="nearest")
    for axis, name in zip((ax.yaxis, ax.xaxis), values.dims, strict=True):
        labels = style.value_labels(values[name].values.tolist())
        shown = range(0, len(labels), 1 + (len(labels) - 1) // _MOST_TICKS)
        crowded = axis is ax.xaxis and len(shown) * max(map(len, labels)) > 32
        slant: dict[str, Any] = (
            {"rotation": 40, "horizontalalignment": "right", "rotation_mode": "anchor"} if crowded else {}
        )
        axis.set_ticks(shown, [labels[i] for i in shown], **slant, **style.PLAIN)
    if table.shape[0] <= 12 and table.shape[1] <= 7:  # or the numbers would not fit
        for i, j in itertools.product(*map(range, table.shape)):
            if np.isfinite(value := table[i, j]):
                text = f"{value:.0f}" if 100 <= abs(value) < 1e5 else f"{value:.3g}".replace("e+0", "e")
                ink = "black" if norm(value) > 0.55 else "white"
                ax.text(j, i, text, color=ink, fontsize=8, ha="center", va="center")
    return image
