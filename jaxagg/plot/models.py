"""Pictures of what is known before a run: an aggregation, and a policy on a grid."""

from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from .. import checks
from ..aggregation import tabulate
from ..envs.grid import MOVES
from ..models.aggregation import Aggregation
from ..models.mdp import MDP
from ..theory import evaluate, solve
from ..theory.arguments import action_probabilities
from . import style

_MOST_DOTS = 100_000
# Values tie within this share of the best one. A worse action, however bad, must not widen that.
_EPISODIC_TIE, _CONTINUING_TIE = 1e-12, 1e-9  # a bias comes from an iteration, and is less exact


def aggregation(env: MDP, cells: Aggregation, *, ax: Axes | None = None) -> Figure:
    """Q* stage by stage, with a dot for each state-action pair and a box round each cell.

    The tallest box, whose height is ε, is marked. Cells whose values overlap stand side by side. An action
    that a state does not offer has no dot, and the legend counts those.

    Args:
        env: An episodic finite MDP.
        cells: An aggregation of it.
        ax: Axes to draw on, in place of a new figure.
    """
    if not isinstance(cells, Aggregation):
        raise TypeError(f"cells must come from ja.aggregation, not be a {type(cells).__name__}")
    table = tabulate(env, cells).reshape(env.horizon or 0, -1)
    if table.size > _MOST_DOTS:
        raise ValueError(f"the picture would have {table.size:,} dots; the limit is {_MOST_DOTS:,}")
    values = solve(env).q.reshape(table.shape)
    offered = values > -np.inf
    panel = style.new_axes(ax, (np.clip(2 + 0.3 * len(table), 5.2, 10), 3.6))[0, 0]
    stages = [_boxes(h, values[h, kept], table[h, kept]) for h, kept in enumerate(offered)]
    boxes = [box for by_cell, _ in stages for box in by_cell]
    widest = max(boxes, key=lambda box: np.ptp(box[:, 1]))
    epsilon = np.ptp(widest[:, 1])
    plain, worst = map(_box_look, style.PALETTE[:2])
    panel.add_collection(PolyCollection(boxes, linewidth=0.7, **plain))
    places = np.concatenate([x for _, x in stages])
    dots = panel.scatter(places, values[offered], 4, "black", linewidth=0, zorder=3)
    missing = "" if offered.all() else f" ({(~offered).sum():,} not offered)"
    entries = [(dots, f"state and action{missing}"), (Patch(**plain), f"cell (M = {cells.num_cells})")]
    if epsilon > 0:
        panel.add_collection(PolyCollection([widest], linewidth=1.6, **worst))
        entries.append((Patch(**worst), f"widest (ε = {epsilon:.3g})"))
    style.tidy(panel)
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panel.set(xlabel="Stage", ylabel="Q*", xlim=(-0.6, len(table) - 0.4))
    style.legend(panel, entries, loc="upper right" if values[0].max() >= 0 else "lower right")
    return style.figure_of(panel)


def _box_look(colour: str) -> dict[str, Any]:
    return {"facecolor": (colour, 0.25), "edgecolor": colour}


def _boxes(stage: int, values: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The corners of each cell's box, and each pair's horizontal place."""
    used, members = np.unique(cells, return_inverse=True)
    low, high = np.full(len(used), np.inf), np.full(len(used), -np.inf)
    np.minimum.at(low, members, values)
    np.maximum.at(high, members, values)
    lanes, tops = np.empty(len(used), int), np.full(len(used), -np.inf)
    for cell in np.lexsort([high, low]):  # each takes the first lane that is clear
        lanes[cell] = np.argmax(tops <= low[cell])
        tops[lanes[cell]] = high[cell]
    width = 0.7 / (lanes.max() + 1)
    left = stage - 0.35 + width * lanes
    corners = np.array([[left, low], [left + width, low], [left + width, high], [left, high]])
    return corners.transpose(2, 0, 1), left[members] + width / 2


def policy(env: MDP, policy: Any = None, *, stage: int = 0, ax: Axes | None = None) -> Figure:
    """A policy on a `grid_world`, as arrows whose lengths are the actions' probabilities.

    Squares are coloured by the policy's value; without a horizon, by the optimal bias.

    Args:
        env: From `ja.envs.grid_world`.
        policy: As for `ja.theory.evaluate`. By default the optimal one, uniform over ties.
        stage: The stage to show.
        ax: Axes to draw on, in place of a new figure.
    """
    if getattr(env, "layout", None) is None:
        raise ValueError("env has no layout: a policy can be drawn only on a ja.envs.grid_world")
    stage = checks.count("stage", stage, 0, (env.horizon or 1) - 1)
    probabilities, values, meaning = _policy_and_values(env, policy, stage)
    squares = np.array([list(row) for row in env.layout or ()])
    rows, cols = np.nonzero(squares != "#")
    shading = np.full(squares.shape, np.nan)
    shading[rows, cols] = values
    side = min(0.5, 7 / max(squares.shape))
    panel = style.new_axes(ax, (side * squares.shape[1] + 1.4, max(side * squares.shape[0] + 0.3, 1.8)))[0, 0]
    light_blues = mpl.colors.ListedColormap(mpl.colormaps["Blues"](np.linspace(0.03, 0.65, 256)))
    image = panel.imshow(shading, light_blues.with_extremes(bad="0.25"), interpolation="nearest")
    panel.figure.colorbar(image, ax=panel, label=meaning)
    state, action = np.nonzero(probabilities * (squares[rows, cols] != "G")[:, None])
    down, across = 0.45 * probabilities[state, action] * np.array(list(MOVES.values()))[action].T
    in_squares: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "units": "xy", "scale": 1}
    panel.quiver(
        cols[state], rows[state], across, down, width=0.04, headlength=4, headaxislength=3.6, **in_squares
    )
    for mark, offset, size in ("S", -0.3, 16 * side), ("G", 0, 28 * side):
        for row, col in np.argwhere(squares == mark) + offset:
            panel.text(
                col, row, mark, size=size, weight="bold", color=style.PALETTE[1], ha="center", va="center"
            )
    panel.set(xticks=[], yticks=[])
    return style.figure_of(panel)


def _policy_and_values(env: MDP, policy: Any, stage: int) -> tuple[np.ndarray, np.ndarray, str]:
    """Probabilities [S, A], a number for each state, and what that is."""
    best, states = solve(env), env.num_states
    if env.horizon is None:
        q = env.mean_rewards[0] + (env.probs[0] * best.bias[env.successors[0]]).sum(-1)
        values, meaning = best.bias, "Optimal bias"
        size = np.median(np.abs(values))  # a bias has an arbitrary zero, near which it is no more exact
    else:
        q, size = best.q[stage], 0.0
        values, meaning = (
            (best if policy is None else evaluate(env, policy)).v[stage],
            f"Value at stage {stage}",
        )
    if policy is None:
        top = q.max(-1, keepdims=True)
        share = _CONTINUING_TIE if env.horizon is None else _EPISODIC_TIE
        ties = q >= top - share * np.maximum(np.abs(top), size)
        return ties / ties.sum(-1, keepdims=True), values, meaning
    shapes = [(states,), (env.horizon, states)] if env.horizon else [(states,)]
    probabilities = action_probabilities(policy, env.num_actions, *shapes)
    probabilities = probabilities[stage] if probabilities.ndim == 3 else probabilities
    for state, action in np.argwhere((probabilities > 0) & np.isneginf(q))[:1]:
        raise ValueError(f"policy takes action {action} in state {state}, which does not offer it")
    return probabilities, values, meaning
