"""Q-learning that explores by taking a random action now and then."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp

from .. import checks
from ..models.environment import to_model_units
from ..pytree import Array
from ..rng import Rng
from ..tables import pick, read, write
from .base import Choice, Learner, Transition
from .cells import CellLearner, Cells, Piece
from .discounted import AgentStateLearner
from .greedy import TIES, best_value, greedy_action, greedy_probabilities, random_action, random_probabilities

Rate = Array | Piece  # a number in [0, 1], or a function of a count from 1


def checked_rate(name: str, rate: Rate) -> Rate:
    return rate if callable(rate) else checks.number(name, rate, 0, 1)


def rate_at(rate: Rate, count: Array) -> Array:
    return jnp.clip(rate(count.astype(float)), 0, 1) if callable(rate) else rate


def exploring_action(learner: Learner, values: Array, epsilon: Array, rng: Rng) -> Array:
    """A uniform action with probability ε, and otherwise a greedy one."""
    explores, shared = rng.uniform(1) < epsilon, rng.reserved(0)  # only one of the two actions is used
    uniform = random_action(values, shared, learner.task.offered is not None)
    return jnp.where(explores, uniform, greedy_action(values, shared, learner.tie_rule))


def exploring_probabilities(learner: Learner, values: Array, epsilon: Array) -> Array:
    """The distribution of `exploring_action`."""
    exploring = (
        epsilon / len(values)
        if learner.task.offered is None
        else epsilon * random_probabilities(values, True)
    )
    return exploring + (1 - epsilon) * greedy_probabilities(values, learner.tie_rule)


class EpsilonGreedyQ(CellLearner):
    """Episodic Q-learning that takes a uniform action with probability ε. At the n-th visit:

        Q_h(m) ← (1−α) Q_h(m) + α (r + max_a Q_{h+1}(φ_{h+1}(s', a)))

    Args:
        aggregation: φ. By default a cell for each state and action.
        epsilon: The chance of exploring, which has nothing to do with the aggregation's error: a number, or
            a function of the episode 1, 2, …. An optax schedule serves.
        step_size: α: a number, or a function of n. By default (H+1)/(H+n), as for the UCB learners.
        initial: Where Q starts, with rewards counted in [0, 1]. H is optimistic.
        ties: "random", or "first" to take the lowest-numbered of the best actions.
    """

    epsilon: Rate = 0.1
    _: dataclasses.KW_ONLY
    step_size: Rate | None = None
    initial: Array = 0.0
    ties: str = "random"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(**_checked_options(self))

    def init(self, rng: Rng) -> Cells:
        q, counts, _ = super().init(rng)
        return Cells(jnp.full_like(q, self.initial), counts, extra=jnp.int32(1))

    def begin(self, state: Cells, time: Array, rng: Rng) -> Cells:
        return state._replace(extra=time)

    def choose(self, state: Cells, values: Array, rng: Rng) -> Array:
        return exploring_action(self, values, rate_at(self.epsilon, state.extra), rng)

    def policy(self, state: Cells, observation: Array, stage: Array) -> Array:
        values = self.offered_values(state, observation, stage)
        return exploring_probabilities(self, values, rate_at(self.epsilon, state.extra))

    def revised(
        self, extra: Any, where: tuple[Array, Array], old: Array, reward: Array, ahead: Array, n: Array
    ) -> tuple[Array, Any]:
        return old + _alpha(self.step_size, self.task.horizon, n) * (reward + ahead - old), extra


class Estimates(NamedTuple):
    # Not Q − τ, as in `DiscountedLearner`: its rounding would break the ties among values that are still 0.
    q: Array  # [S, A]
    counts: Array  # [S, A]
    time: Array  # the next step, from 1


class EpsilonGreedyDiscountedQ(AgentStateLearner):
    """Discounted Q-learning that takes a uniform action with probability ε. At the n-th visit:

        Q(s, a) ← (1−α) Q(s, a) + α (r + γ max Q(s', ·))

    Args:
        agent_state: What the learner remembers. By default the last observation.
        discount: γ.
        epsilon: The chance of exploring: a number, or a function of the step 1, 2, ….
        step_size: α: a number, or a function of n. By default (2τ+1)/(2τ+n) with τ = 1/(1−γ), as for
            `DiscountedQ`.
        initial: Where Q starts, with rewards counted in [0, 1]. τ is optimistic.
        ties: "random", or "first" to take the lowest-numbered of the best actions.
    """

    discount: Array = 0.99
    epsilon: Rate = 0.1
    _: dataclasses.KW_ONLY
    step_size: Rate | None = None
    initial: Array = 0.0
    ties: str = "random"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(discount=checks.number("discount", self.discount, 0, 1, "[)"), **_checked_options(self))
        checks.choice("ties", self.ties, TIES)

    def init(self, rng: Rng) -> Estimates:
        shape = self.agent_state.capacity, self.task.num_actions
        return Estimates(jnp.full(shape, self.initial, float), jnp.zeros(shape, jnp.int32), jnp.int32(1))

    def q_values(self, state: Estimates, observation: Array, stage: Array) -> Array:
        return read(state.q, observation)

    def act(self, state: Estimates, observation: Array, stage: Array, rng: Rng) -> Choice:
        values = self.offered_values(state, observation, stage)
        action = exploring_action(self, values, rate_at(self.epsilon, state.time), rng)
        return Choice(action, pick(values, action))

    def policy(self, state: Estimates, observation: Array, stage: Array) -> Array:
        values = self.offered_values(state, observation, stage)
        return exploring_probabilities(self, values, rate_at(self.epsilon, state.time))

    def update(self, state: Estimates, step: Transition) -> Estimates:
        where = step.observation, step.action
        old = step.memo if self.is_built_in else read(state.q, *where)
        ahead = self.among_offered(
            read(state.q, step.next_observation), step.next_observation, step.next_stage
        )
        visits = read(state.counts, *where) + 1
        target = step.reward + self.discount * best_value(ahead)
        new = old + _alpha(self.step_size, 2 / (1 - self.discount), visits.astype(float)) * (target - old)
        return Estimates(write(state.q, where, new), write(state.counts, where, visits), state.time + 1)

    def tables(self, state: Estimates) -> dict[str, Array]:
        q = to_model_units(self.task, state.q, 1 / (1 - self.discount))
        return {"q": self.masked(q), "counts": state.counts}

    def discounts(self, length: int) -> list[float]:
        return [self.discount]


def _alpha(step_size: Rate | None, horizon: Array, n: Array) -> Array:
    return (horizon + 1) / (horizon + n) if step_size is None else rate_at(step_size, n)


def _checked_options(learner: EpsilonGreedyQ | EpsilonGreedyDiscountedQ) -> dict[str, Any]:
    return {
        "epsilon": checked_rate("epsilon", learner.epsilon),
        "step_size": None if learner.step_size is None else checked_rate("step_size", learner.step_size),
        "initial": checks.number("initial", learner.initial),
    }
