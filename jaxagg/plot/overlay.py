"""Finds the bound that belongs to each setting of a result, and the ways in which it does not apply."""

import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from .. import bounds
from ..bounds import Bound
from ..stats.seeds import saved_times

# True for each setting's own bound, a mapping for that with other arguments, or one bound for all.
Request: TypeAlias = bool | Mapping[str, Any] | Bound

LOOK: dict[str, Any] = {"linestyle": "--", "linewidth": 1.0, "gid": "bound"}

_BUILDERS: dict[str, Any] = {
    "AQUCB": bounds.aq_ucb,
    "DiscountedQ": bounds.discounted_q,
    "OptimisticQ": bounds.optimistic_q,
    "GrowingHorizonQ": bounds.growing_horizon_q,
}
# The learners that the theorems are about. An argument that a learner lacks counts as printed.
_AS_PRINTED = {"exponent": 0.2, "schedule": "theory", "cap": False, "log_term": "4T"}
_REPLACEABLE = "bonus", "step_size"


@dataclasses.dataclass(frozen=True)
class Overlay:
    """One setting's bound, if it has one, and why that is not a guarantee for it."""

    bound: Bound | None
    faults: Sequence[str]


def overlays(result: xr.Dataset, request: Request) -> xr.DataArray | None:
    """An `Overlay` for each setting, or None if no bound is asked for."""
    request = bool(request) if isinstance(request, np.bool_) else request
    if request is False or request is None:
        return None
    if not isinstance(request, bool | Mapping | Bound):
        raise TypeError(f"bound must be True, a dict of its arguments or one from ja.bounds, not {request!r}")
    if "setting" not in result.variables:
        raise ValueError("bound= needs the result's `setting` variable, to check the bound's conditions")
    settings, horizon = result["setting"], saved_times(result)[-1]
    names = [name for name, variable in result.variables.items() if set(variable.dims) <= set(settings.dims)]
    columns = {
        str(name): result[name].broadcast_like(settings).transpose(*settings.dims).values for name in names
    }
    found = np.empty(settings.shape, object)
    for index in np.ndindex(settings.shape):
        facts = {name: column[index] for name, column in columns.items()}
        found[index] = _overlay(facts, result.attrs.get("length", horizon), horizon, request)
    if all(overlay.bound is None for overlay in found.flat):
        raise ValueError(f"there is no bound to draw: {found.flat[0].faults[0]}")
    return settings.copy(data=found)


def _overlay(facts: dict[str, Any], length: int, last_time: int, request: Request) -> Overlay:
    setting = json.loads(facts["setting"])
    env, learner = setting["env"], setting["learner"]
    given = request if isinstance(request, Bound) else None
    if learner["type"] not in _BUILDERS:
        return Overlay(given, [f"ja.bounds has none for {learner['type']}"])
    read = _episodic if learner["type"] == "AQUCB" else _continuing
    changes = dict(request) if isinstance(request, Mapping) else {}
    arguments, faults = read(env, learner, facts, length)
    unknown = [name for name, value in arguments.items() if name not in changes and np.isnan(value)]
    if unknown and given is None and unknown != ["averaging_time"]:
        return Overlay(None, [f"{unknown[0]} is not known; give it as bound={{{unknown[0]!r}: ...}}"])
    if given is None and unknown:
        faults.append("τ is not known, and is taken as 0")
    faults += _model_faults(env, facts, continuing=read is _continuing)
    if "comparator" in setting:
        faults.append("regret is against a given comparator")
    # This theorem's Δ is the largest over all long horizons, and Δ grows with the horizon as a rule.
    is_own_distortion = given is None and "distortion" not in changes
    if learner["type"] == "GrowingHorizonQ" and is_own_distortion and arguments["distortion"] > 0:
        faults.append("Δ is measured at the run's horizons, not at all from τ up")
    if any(last_time > arguments.get(name, math.inf) for name in ("planned_episodes", "planned_steps")):
        faults.append("the run is longer than the learner planned")
    # Where a size is unknown, its least value gives the lowest bound that could be right.
    least = arguments | {
        name: int(name.startswith("num_")) for name, value in arguments.items() if np.isnan(value)
    }
    own = _BUILDERS[learner["type"]](**least, reward_range=env["reward_range"])
    bound = given or _BUILDERS[learner["type"]](**least | {"reward_range": env["reward_range"]} | changes)
    if bound(last_time) < own(last_time) * (1 - 1e-9):
        faults.append("its arguments understate the run's")
    return Overlay(bound, _departures(learner) + faults)


def _episodic(env: dict, learner: dict, facts: dict, length: int) -> tuple[dict[str, Any], list[str]]:
    measured = facts.get("measured_epsilon", math.nan)
    told = measured if learner.get("epsilon") is None else learner["epsilon"]  # None before jaxagg 0.2
    rounding = 1e-15 * env["horizon"] * np.abs(env["reward_range"]).max()  # of Q*, whose spread ε is
    faults = []
    if math.isnan(measured):
        faults.append("ε is not measured")
    elif told < measured * (1 - 1e-9) - rounding:
        faults.append("the learner's ε is below the measured one")
    arguments = {
        "horizon": env["horizon"],
        "num_cells": facts.get("num_cells", math.nan),
        "epsilon": np.fmax(told, measured),
        "delta": learner["delta"],
        "planned_episodes": learner.get("planned_episodes") or length,
    }
    return arguments, faults


def _continuing(env: dict, learner: dict, facts: dict, length: int) -> tuple[dict[str, Any], list[str]]:
    arguments = {
        "num_states": facts.get("num_agent_states", math.nan),
        "num_actions": env["num_actions"],
        "distortion": facts.get("measured_distortion", math.nan),
        "averaging_time": math.nan,
    }
    if learner["type"] == "DiscountedQ":
        arguments |= {
            "discount": learner["discount"],
            "planned_steps": learner.get("planned_steps") or length,
        }
    return arguments, []


def _model_faults(env: dict, facts: dict, continuing: bool) -> list[str]:
    """The theorem's conditions on the model that fail, or that the result does not vouch for."""
    # A run checks each reward of an environment without tables, and stops at one outside the range.
    has_tables = "digest" in env
    conditions = {"rewards_in_range": "the rewards lie within reward_range"} if has_tables else {}
    if continuing and (has_tables or "reward_is_observable" in facts):
        conditions["reward_is_observable"] = "agent state, action and observation determine the reward"
    faults = []
    for name, condition in conditions.items():
        holds = facts.get(name, math.nan)
        if holds != 1:
            faults.append(f"it is not {'known whether' if math.isnan(holds) else 'true that'} {condition}")
    # AQ-UCB's theorem covers missing actions: it runs as if each were a copy of an offered one, in that one's
    # cell. An agent state has one value for each action, so there the same argument fails.
    if continuing and env.get("missing_actions"):
        faults.append("some states do not offer every action")
    return faults


def _departures(learner: dict[str, Any]) -> list[str]:
    scale = learner.get("bonus_scale", 1)
    found = [] if scale == 1 else [f"bonus_scale is {'below' if scale < 1 else 'above'} 1"]
    found += [f"{name} is replaced" for name in _REPLACEABLE if learner.get(name) is not None]
    return found + [f"{name} is not {v!r}" for name, v in _AS_PRINTED.items() if learner.get(name, v) != v]


def legend_label(found: xr.DataArray, what: str) -> str:
    faulty = [bool(overlay.faults) for overlay in found.values.flat if overlay.bound]
    if not any(faulty):
        return what
    return f"{what}, {'' if all(faulty) else 'partly '}outside\nits conditions"


def sentences(found: xr.DataArray, lead: str, time: str) -> list[str]:
    """What a caption must say about the bounds."""
    every: list[Overlay] = list(found.values.flat)
    drawn = [overlay.bound for overlay in every if overlay.bound]
    names = "; ".join(dict.fromkeys(bound.name for bound in drawn))
    said = [f"{lead} {names}. {_triviality(drawn, time)}"]
    for start_with, is_drawn in ("Outside its conditions", True), ("Not drawn", False):
        faults = [fault for overlay in every if bool(overlay.bound) == is_drawn for fault in overlay.faults]
        counted = {fault: faults.count(fault) for fault in dict.fromkeys(faults)}
        parts = [f + f" ({n} of {len(every)} settings)" * (n < len(every)) for f, n in counted.items()]
        said += [f"{start_with}: {'; '.join(parts)}"] * bool(parts)
    return said


def _triviality(drawn: Sequence[Bound], time: str) -> str:
    starts = {bound.nontrivial_from for bound in drawn}
    if min(starts) == math.inf:
        return "It is trivial at all times"
    digits, power = f"{min(starts):.1e}".split("e")
    raised = str(int(power)).translate(str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹"))
    return f"It is trivial until {digits}×10{raised} {time}s{' or later' * (len(starts) > 1)}"
