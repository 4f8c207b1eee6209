"""A policy that never changes, to run beside learners."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from .. import checks
from ..agent_state import last_observation
from ..models.agent_state import AgentState
from ..models.environment import Environment
from ..pytree import Array, evolve
from ..rng import Rng
from ..tables import read
from ..theory.arguments import action_probabilities, check_offered
from .base import Learner, Transition
from .discounted import check_agent_state
from .greedy import random_action, random_probabilities


class FixedPolicy(Learner):
    """Follows one policy and learns nothing, with or without a horizon. It has no Q or counts to record.

    Args:
        table: Integer actions of shape [], [S] or [H, S], or float probabilities of shape [A], [S, A] or
            [H, S, A]. By default every offered action is equally likely, on any environment.
        agent_state: What the policy sees of a continuing environment. By default the last observation.
    """

    learns, samples_policy = False, True

    table: Array = None
    agent_state: AgentState | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        check_agent_state(self.agent_state)
        if self.table is not None and not checks.is_traced(self.table):
            checks.finite_array("table", self.table)
            self._set(table=np.array(self.table))

    def bind(self, env: Environment, length: int) -> Self:
        bound = super().bind(env, length)
        if self.table is None:
            return bound
        chosen = self.table.dtype.kind != "f"
        if self.table.ndim + chosen > 1 and env.horizon is None and self.agent_state is None:
            bound = evolve(bound, agent_state=last_observation(env))
        if checks.is_traced(self.table):
            table = jax.nn.one_hot(self.table, env.num_actions) if chosen else self.table
        else:
            table = action_probabilities(self.table, env.num_actions, *bound._layouts())
            offered = bound.task.offered
            if offered is not None and bound.sees_states and not checks.is_traced(offered):
                check_offered(table, offered if env.horizon else offered[0])  # otherwise the run finds it
        return evolve(bound, table=table)

    def _layouts(self) -> list[tuple[int, ...]]:
        states = self.task.num_observations if self.agent_state is None else self.agent_state.num_states
        if states is None:
            return [()]
        return [(), (int(states),), *([(self.task.horizon, int(states))] if self.task.horizon else [])]

    def init(self, rng: Rng) -> tuple[()]:
        return ()

    def update(self, state: Any, step: Transition) -> Any:
        return state

    def _blank(self, observation: Array, stage: Array) -> Array:
        return self.among_offered(jnp.zeros(self.task.num_actions), observation, stage)

    def policy(self, state: Any, observation: Array, stage: Array) -> Array:
        if self.table is None:
            return random_probabilities(self._blank(observation, stage), self.task.offered is not None)
        return read(self.table, *(stage, observation)[3 - self.table.ndim :])

    def act(self, state: Any, observation: Array, stage: Array, rng: Rng) -> Array:
        if self.table is None:
            return random_action(self._blank(observation, stage), rng, self.task.offered is not None)
        return (self.policy(state, observation, stage).cumsum() <= rng.uniform()).sum(dtype=jnp.int32)
