"""What a run can record about each lane at its end, besides the curves."""

import functools
from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np

from .. import checks, theory
from ..aggregation import tabulate
from ..models.aggregation import Aggregation
from ..models.environment import reward_width, to_learner_units
from ..models.mdp import MDP
from ..pytree import Array, optional
from ..tables import for_every_state
from .loop import Lane, Setting
from .meters import check_policy, optimality_gaps, policy_losses

OUTPUTS = ("q", "counts", "policy", "policy_loss", "optimism_failed")


def output_names(record: str | Iterable[str]) -> tuple[str, ...]:
    names = [record] if isinstance(record, str) else record
    if not isinstance(names, Iterable):
        raise TypeError(f"record must be a list of names from {OUTPUTS}, not {record!r}")
    return tuple(sorted({checks.choice("record", name, OUTPUTS) for name in names}))


def equipped(setting: Setting, names: tuple[str, ...]) -> Setting:
    """The setting with the tables that these outputs need."""
    env: Any = setting.env
    for name in {"policy_loss", "optimism_failed"}.intersection(names):
        check_policy(env, setting.learner, f'record="{name}"')
    if "policy_loss" in names:
        setting = setting.replace(gaps=optimality_gaps(env))
    if "optimism_failed" in names:
        setting = setting.replace(floors=_floors(env, optional(setting.learner, "aggregation")))
    return setting


def _floors(mdp: MDP, aggregation: Aggregation | None) -> np.ndarray:
    """What each pair's value must not fall below: the largest Q* among the pairs that share its cell."""
    q = theory.solve(mdp).q
    stages = np.arange(len(q))[:, None, None]
    steps = len(q) - stages
    # Rounding is no failure. Each backup may lose some last bits, in the model's units and in the learner's.
    size = np.maximum(np.abs(np.where(q > -np.inf, q, 0)), steps * abs(mdp.reward_range[0]))
    slack = 64 * steps * (np.spacing(size) / reward_width(mdp) + np.spacing(1.0 * steps))
    floors = to_learner_units(mdp, q, steps=steps) - slack
    if aggregation is None:
        return floors
    cells = tabulate(mdp, aggregation)
    highest = np.full((len(q), aggregation.capacity), -np.inf)
    np.maximum.at(highest, (stages, cells), floors)
    return highest[stages, cells]


def finish(names: tuple[str, ...], setting: Setting, lane: Lane) -> dict[str, Array]:
    return {name: _output(name, setting, lane) for name in names}


def _output(name: str, setting: Setting, lane: Lane) -> Array:
    env: Any = setting.env
    if name == "optimism_failed":
        return lane.fell
    if name == "policy_loss":
        losses = policy_losses(env, setting.gaps, functools.partial(setting.learner.policy, lane.learned))
        return (env.start * losses).sum()
    if name == "policy":
        return _policy_table(setting, lane)
    tables = setting.learner.tables(lane.learned)
    if name not in tables:
        raise ValueError(
            f'record="{name}" needs {type(setting.learner).__name__}.tables() to return "{name}"'
        )
    if tables[name].ndim != 2:
        raise ValueError(
            f'"{name}" from tables() must be [stage, cell], or [state, action] without a horizon'
        )
    return _without_missing(setting, tables[name]) if name == "q" else tables[name]


def _without_missing(setting: Setting, q: Array) -> Array:
    """A learner's Q with −inf in each entry that no offered action belongs to."""
    offered, learner, horizon = setting.learner.task.offered, setting.learner, setting.env.horizon
    if offered is None or not learner.sees_states:
        return q
    _, states, actions = offered.shape
    if (aggregation := optional(learner, "aggregation")) is not None:
        cells = for_every_state(lambda state, stage: aggregation.row(stage, state), len(q), states)
        is_used = jnp.zeros(q.shape, bool).at[jnp.arange(len(q))[:, None, None], cells].max(offered)
    elif horizon and q.shape == (horizon, states * actions):
        is_used = offered.reshape(len(offered), -1)
    elif not horizon and q.shape == (states, actions):
        is_used = offered[0]
    else:
        return q
    return jnp.where(is_used | jnp.isnan(q), q, -jnp.inf)


def _policy_table(setting: Setting, lane: Lane) -> Array:
    env, learner = setting.env, setting.learner
    check_policy(None, learner, 'record="policy"')
    if learner.task.offered is not None and not learner.sees_states:
        raise ValueError(
            'record="policy" needs a policy over agent states, but here it also depends on which actions the '
            'hidden state offers. Use record="q"'
        )
    agent_state = optional(learner, "agent_state")
    states = env.num_observations if agent_state is None else agent_state.capacity
    if states is None:
        raise ValueError('record="policy" needs integer observations, but env.num_observations is None')
    table = for_every_state(functools.partial(learner.policy, lane.learned), env.horizon or 1, states)
    if agent_state is not None:
        table = jnp.where(jnp.arange(states)[:, None] < agent_state.num_states, table, jnp.nan)
    return table if env.horizon else table[0]
