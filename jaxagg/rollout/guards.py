"""Checks made inside the loop, on values that only users' own code can get wrong.

Compiled code cannot raise, and an index out of range would be clamped into a plausible wrong number. So
each check sets a bit, and the host raises when it sees one.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from ..learners.base import NEVER, Learner
from ..models.aggregation import TableAggregation
from ..models.environment import Environment, reward_width
from ..models.finite import FiniteModel
from ..pytree import Array, optional

ACTION, OBSERVATION, REWARD, CELL, AGENT_STATE, PHASE, MISSING, POLICY = (
    np.int32(1 << bit) for bit in range(8)
)
# Causes come before what they may cause in turn.
_MESSAGES = {
    OBSERVATION: "the environment gave an observation outside 0..num_observations−1",
    REWARD: "the environment paid a reward that is NaN or outside its reward_range, by default (0, 1)",
    CELL: "the aggregation gave a cell outside 0..num_cells−1, or was given a NaN",
    AGENT_STATE: "the agent state left 0..num_states−1",
    PHASE: "next_phase(time) must give the first of a fixed list of steps that comes after time",
    ACTION: "the learner's values became NaN, or it chose an action outside 0..num_actions−1",
    MISSING: "the learner took an action that its state does not offer; self.offered() says which do",
    POLICY: (
        'regret="exact" needs one policy for a whole episode, but it changed during one, or act() '
        'departed from policy(). Use regret="gap", which has the same mean whenever both can be measured'
    ),
}


def explain(faults: int) -> str:
    return next(message for bit, message in _MESSAGES.items() if faults & bit)


def _unless(fine: Array, fault: np.int32) -> Array:
    return jnp.where(fine, np.int32(0), fault)


def in_range(name: str, value: Array, size: Array, fault: np.int32) -> Array:
    value = jnp.asarray(value)
    if value.dtype.kind not in "iub":
        raise TypeError(f"{name} must be an integer, not {value.dtype}{list(value.shape)}")
    return _unless(((value >= 0) & (value < size)).all(), fault)


def of_reward(env: Environment, reward: Array) -> Array:
    if isinstance(env, FiniteModel):
        return np.int32(0) if env.offered is None else _unless(reward > -np.inf, MISSING)
    (low, high), rounding = env.reward_range, 1e-6 * reward_width(env)
    return _unless((reward >= low - rounding) & (reward <= high + rounding), REWARD)


def of_observation(env: Environment, observation: Array, first: bool = False) -> Array:
    if isinstance(env, FiniteModel) or env.num_observations is None:
        return np.int32(0)
    blank = first and env.horizon is None  # a stream may start with nothing seen
    return in_range("an observation", observation, env.num_observations + blank, OBSERVATION)


def of_phase(learner: Learner, time: Array) -> Array:
    """A phase's end must not depend on the step from which it is asked for, since a run may pause at any."""
    end = jnp.asarray(learner.next_phase(time))
    if end.dtype.kind not in "iu":
        raise TypeError(f"next_phase must return an integer, not a {end.dtype}")
    steady = (learner.next_phase(end - 1) == end) | (end >= NEVER)
    return _unless((end > time) & steady, PHASE)


def of_policy(learner: Learner, opening: Any, state: Any, seen: Array, stage: Array, action: Array) -> Array:
    """Checks that an action came from the policy that the learner had in its `opening` state."""
    planned, followed = (jnp.asarray(learner.policy(x, seen, stage)) for x in (opening, state))
    return _unless((abs(planned - followed) <= 1e-12).all() & (followed[action] > 0), POLICY)


def of_view(learner: Learner, seen: Array, stage: Array) -> Array:
    """Checks the agent state or cells through which the learner sees."""
    aggregation: Any = optional(learner, "aggregation")
    if aggregation is not None and not isinstance(aggregation, TableAggregation):
        return in_range("a cell", aggregation.row(stage, seen), aggregation.num_cells, CELL)
    if (agent_state := optional(learner, "agent_state")) is not None:
        return in_range("an agent state", seen, agent_state.num_states, AGENT_STATE)
    return np.int32(0)
