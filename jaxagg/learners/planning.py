"""What the model-based learners share: an empirical model, and backward induction before each episode."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
from jax import lax

from .. import checks
from ..models.environment import Environment, to_model_units
from ..models.finite import FiniteModel
from ..pytree import Array, evolve
from ..rng import Rng
from ..tables import read, write
from .base import Learner, Transition
from .greedy import TIES

# Entries in any one table of a planner, which is 32 MiB a lane.
MAX_PLANNER_ENTRIES = 2**22


def check_planner_size(learner: Learner, what: str, *shape: int) -> None:
    if math.prod(map(int, shape)) > MAX_PLANNER_ENTRIES:
        sizes = " × ".join(f"{size:,}" for size in shape)
        raise ValueError(
            f"{type(learner).__name__} would keep {sizes} {what} for every seed, and the limit is "
            f"{MAX_PLANNER_ENTRIES:,}. Use a model-free learner, whose tables grow only with its cells"
        )


def added(table: Array, index: tuple[Array, ...], amount: Array) -> Array:
    """`table.at[index].add(amount)` for one entry."""
    return write(table, index, read(table, *index) + amount)


class Experience(NamedTuple):
    """The first axis of `moves` and `earned` is the stage, or has length 1 if all stages are pooled."""

    q: Array  # [H, S, A], the latest plan
    counts: Array  # [H, S, A]
    moves: Array  # [G, S, A, S], counts in float64, since a pool of stages would overflow int32
    earned: Array  # [G, S, A], sums of rewards
    extra: Any = None


class Planner(Learner):
    """Counts transitions and rewards, and is greedy on the Q that `begin` plans before each episode."""

    episodic: ClassVar[bool] = True
    replans: ClassVar[bool] = True

    _: dataclasses.KW_ONLY
    stationary: bool | None = None
    ties: str = "random"

    def __post_init__(self) -> None:
        if self.stationary is not None:
            self._set(stationary=checks.flag("stationary", self.stationary))
        checks.choice("ties", self.ties, TIES)

    def bind(self, env: Environment, length: int) -> Self:
        bound = super().bind(env, length)
        if env.num_observations is None:
            raise ValueError(
                f"{type(self).__name__} needs a table over states, but env.num_observations is None. "
                "Set it, or use a model-free learner with an aggregation"
            )
        if self.stationary is None:
            tables = (env.successors, env.probs, env.rewards) if isinstance(env, FiniteModel) else ()
            bound = evolve(bound, stationary=bool(tables) and all(len(table) == 1 for table in tables))
        check_planner_size(self, "transition counts", *bound.model_shape, env.num_observations)
        check_planner_size(self, "values", bound.task.horizon, *bound.model_shape[1:])
        return bound

    @property
    def model_shape(self) -> tuple[int, int, int]:
        """[G, S, A]"""
        task = self.task
        return 1 if self.stationary else task.horizon, int(task.num_observations), int(task.num_actions)

    def fair_share(self, length: int) -> float:
        """The visits to each entry of the model, if `length` episodes are spread evenly."""
        return max(length * self.task.horizon / math.prod(self.model_shape), 1)

    def init(self, rng: Rng) -> Experience:
        horizon, (_, states, actions) = self.task.horizon, self.model_shape
        return Experience(
            q=jnp.full((horizon, states, actions), horizon, float),
            counts=jnp.zeros((horizon, states, actions), jnp.int32),
            moves=jnp.zeros((*self.model_shape, states)),
            earned=jnp.zeros(self.model_shape),
        )

    def q_values(self, state: Experience, observation: Array, stage: Array) -> Array:
        return read(state.q, stage, observation)

    def entry(self, step: Transition) -> tuple[Array, Array, Array]:
        """The step's index in the model."""
        return 0 if self.stationary else step.stage, step.observation, step.action

    def update(self, state: Experience, step: Transition) -> Experience:
        # What an environment shows after the last stage is not checked, and need not be in range.
        successor = jnp.clip(step.next_observation, 0, self.task.num_observations - 1)
        return state._replace(
            counts=added(state.counts, (step.stage, step.observation, step.action), 1),
            moves=added(state.moves, (*self.entry(step), successor), 1),
            earned=added(state.earned, self.entry(step), step.reward),
        )

    def planned(self, state: Experience, backup: Callable[[Array, Array, Array], Array]) -> Experience:
        """Backward induction. `backup(stage, the last plan's Q [S, A], V ahead [S])` gives the stage's Q."""

        def step_back(done: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            stage, (q, ahead) = self.task.horizon - 1 - done, carry
            q = lax.dynamic_update_index_in_dim(q, backup(stage, read(q, stage), ahead), stage, 0)
            values = read(q, stage)  # read back, or the fused engine would compute it twice
            return q, self.among_offered(values, jnp.arange(len(values)), stage).max(-1)

        start = state.q, jnp.zeros(self.task.num_observations)
        return state._replace(
            q=lax.fori_loop(jnp.int32(0), jnp.int32(self.task.horizon), step_back, start)[0]
        )

    def tables(self, state: Experience) -> dict[str, Array]:
        horizon = self.task.horizon
        q = to_model_units(self.task, state.q.reshape(horizon, -1), jnp.arange(horizon, 0, -1)[:, None])
        return {"q": q, "counts": state.counts.reshape(horizon, -1)}
