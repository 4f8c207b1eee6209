"""`jaxagg plot`, and writing pictures."""

import inspect
from pathlib import Path
from typing import Any

import matplotlib as mpl
import xarray as xr
from matplotlib.figure import Figure

from .. import checks, plot
from ..results.atomic import atomically
from ..results.files import load
from ..results.header import tupled
from ..spec.document import parse_value
from .outputs import check_apart, check_writable, header_of, real

_FORMATS = (".png", ".pdf", ".svg")
_CREATOR = "Drawn by jaxagg"  # in each picture's metadata, which all three formats keep as plain text
# For each kind of plot, the roles that unplaced axes take, in order.
_ROLES = {
    "regret": ("hue", "col", "row"),
    "average_reward": ("hue", "col", "row"),
    "late_regret": ("x", "hue", "col", "row"),
    "heatmap": ("x", "y", "col", "row"),
}


def prepare_picture(path: Path) -> None:
    """Raises unless a picture can be written there, over nothing but an earlier one of ours."""
    checks.choice("the picture's suffix", path.suffix.lower(), _FORMATS)
    check_writable(real(path))
    if real(path).exists() and _CREATOR.encode() not in real(path).read_bytes():
        raise FileExistsError(
            f"will not replace {path}: jaxagg did not draw it. Move it, or choose another --output"
        )
    mpl.use("agg")  # no window, and no need of a display


def save_picture(figure: Figure, path: Path) -> None:
    real(path).parent.mkdir(parents=True, exist_ok=True)
    with atomically(real(path)) as temporary:
        figure.savefig(temporary, format=path.suffix.lower()[1:], dpi=200, metadata={"Creator": _CREATOR})
    print(f"Wrote {path}")


def plot_file(
    path: Path, output: Path | None, kind: str | None, choices: list[str], options: dict[str, Any]
) -> None:
    output = output or path.with_suffix(".png")
    check_apart([output], [path])
    prepare_picture(output)
    result = load(path)
    axes = header_of(result).axes
    for choice in choices:
        result = _selected(result, axes, choice)
    kind = checks.choice(
        "--kind", kind or ("regret" if "regret_kind" in result.attrs else "average_reward"), _ROLES
    )
    draw = getattr(plot, kind)
    arguments = {_parameter(draw, option): value for option, value in options.items()}
    save_picture(draw(result, **arguments | _placed(result, kind, arguments)), output)


def _parameter(draw: Any, option: str) -> str:
    name = "kind" if option == "band" else option
    if name not in inspect.signature(draw).parameters:
        raise ValueError(f"--{option} does not apply to --kind {draw.__name__}")
    return name


def _selected(result: xr.Dataset, axes: dict[str, list[Any]], choice: str) -> xr.Dataset:
    axis, _, wanted = choice.partition("=")
    checks.choice("the axis in --select", axis, axes)
    labels, value = result[axis].values.tolist(), tupled(parse_value(wanted))
    names = list(map(str, result[axis].values))  # a float32 prints as it was typed
    position = labels.index(value) if value in labels else names.index(checks.choice(axis, wanted, names))
    return result.isel({axis: [position]})


def _placed(result: xr.Dataset, kind: str, given: dict[str, Any]) -> dict[str, Any]:
    """Roles for the axes that the user gave none."""
    taken = [given.get(role) for role in _ROLES[kind]]
    left = [axis for axis in result["setting"].dims if result.sizes[axis] > 1 and axis not in taken]
    if kind == "late_regret" and given.get("x") not in result.dims:
        # One axis gives the points of a line, which are placed by their measured error.
        left, given = [axis for axis in left if axis != _cause(result, left)], given | {"x": None}
    roles = [role for role in _ROLES[kind] if role not in given]
    if len(left) > len(roles):
        raise ValueError(f"a plot has no room for the axis {left[-1]!r}. Choose one value with --select")
    return dict(zip(roles, left, strict=False))


def _cause(result: xr.Dataset, axes: list[Any]) -> Any:
    """The last of the axes along which the measured ε or Δ varies."""
    errors = [result[name] for name in ("measured_epsilon", "measured_distortion") if name in result]
    varying = [axis for axis in axes if any((error.max(axis) > error.min(axis)).any() for error in errors)]
    return (varying or axes or [None])[-1]
