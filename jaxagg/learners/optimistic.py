"""Episodic Q-learning with upper confidence bounds."""

import dataclasses
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import lax

from .. import checks
from ..models.environment import Environment, to_learner_units
from ..pytree import Array, evolve
from ..rng import Rng
from .base import checked_bonus_options
from .cells import CellLearner, Cells, Piece, check_piece
from .greedy import random_action


class OptimisticCellLearner(CellLearner):
    """What the UCB learners share: α = (H+1)/(H+n), and a bonus that falls as 1/√n."""

    bonus_scale: Array = 1.0
    delta: Array = 0.05
    _: dataclasses.KW_ONLY
    planned_episodes: Array = None
    step_size: Piece | None = None
    bonus: Piece | None = None
    ties: str = "random"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(**checked_bonus_options(self))
        check_piece("step_size", self.step_size)
        check_piece("bonus", self.bonus)

    def printed_constant(self, xp: Any = jnp) -> Array:
        """The paper's bonus at the first visit."""
        raise NotImplementedError

    def alpha(self, n: Array) -> Array:
        return self.step_size(n) if self.step_size else (self.task.horizon + 1) / (self.task.horizon + n)

    def scaled_bonus(self, n: Array) -> Array:
        if self.bonus:
            return self.bonus_scale * self.bonus(n)
        return self.bonus_scale * self.printed_constant() * lax.rsqrt(n)

    def late_bonus(self, length: int) -> float | None:
        fair_share = max(length / self.aggregation.num_cells, 1)
        return None if self.bonus else self.printed_constant(np) / np.sqrt(fair_share)


class AQUCB(OptimisticCellLearner):
    """Aggregated Q-learning with upper confidence bounds (Dong, Van Roy and Zhou, arXiv:1912.06366).

    After one trajectory of random actions, which adds no regret, it acts greedily. At the n-th visit to m:

        Q_h(m) ← min(H, (1−α) Q_h(m) + α (r + max_a Q_{h+1}(φ_{h+1}(s', a)) + b_n + ε))
        α = (H+1)/(H+n),   b_n = bonus_scale · 2 H^1.5 √(log(HK/δ) / n)

    Args:
        aggregation: φ. By default a cell for each state and action.
        bonus_scale: Multiplies b_n. The theorem needs 1, at which short runs learn nothing.
        delta: δ, the theorem's chance of failure.
        epsilon: The ε that the learner is told, in the model's units. By default it is
            min(1, bonus_scale) × the measured one, since the whole of it would swamp a reduced bonus.
        planned_episodes: K. By default the length of the run.
        step_size: A function of n in place of α. An optax schedule serves.
        bonus: A function of n in place of b_n / bonus_scale.
        ties: "random", or "first" to take the lowest-numbered of the best actions.
    """

    warm_up: ClassVar[bool] = True

    epsilon: Array | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.epsilon is not None:
            self._set(epsilon=checks.number("epsilon", self.epsilon, 0))

    def bind(self, env: Environment, length: int) -> Self:
        bound = super().bind(env, length)
        if self.epsilon is not None:
            return bound
        measured, xp = bound.aggregation.epsilon, jnp if checks.is_traced(self.bonus_scale) else np
        if not checks.is_traced(measured) and np.isnan(measured):
            raise ValueError("the aggregation's ε is not known, so AQUCB needs epsilon= (0 adds nothing)")
        return evolve(bound, epsilon=xp.minimum(self.bonus_scale, 1.0) * measured)

    def printed_constant(self, xp: Any = jnp) -> Array:
        horizon = self.task.horizon
        return 2 * horizon**1.5 * xp.sqrt(xp.log(horizon * self.planned_episodes / self.delta))

    # Every value is H in the first trajectory, so random tie-breaks make it uniform. "first" needs a flag.
    def init(self, rng: Rng) -> Cells:
        return self.begin(super().init(rng), jnp.int32(0), rng)

    def begin(self, state: Cells, time: Array, rng: Rng) -> Cells:
        return state._replace(extra=time == 0) if self.ties == "first" else state

    def choose(self, state: Cells, values: Array, rng: Rng) -> Array:
        action = super().choose(state, values, rng)
        if self.ties != "first":
            return action
        return jnp.where(state.extra, random_action(values, rng, self.task.offered is not None), action)

    policy = CellLearner.policy  # `choose` departs from it only in the first trajectory, which adds no regret

    def revised(
        self, extra: Any, where: tuple[Array, Array], old: Array, reward: Array, ahead: Array, n: Array
    ) -> tuple[Array, Any]:
        target = reward + ahead + (self.scaled_bonus(n) + to_learner_units(self.task, self.epsilon, steps=0))
        return jnp.minimum(old + self.alpha(n) * (target - old), self.task.horizon), extra


class UCBHoeffding(OptimisticCellLearner):
    """Q-learning with UCB-Hoeffding (Jin, Allen-Zhu, Bubeck and Jordan, arXiv:1807.03765, Algorithm 1).

        Q_h(s, a) ← (1−α) Q_h(s, a) + α (r + min(H, max_a Q_{h+1}(s', a)) + b_n)
        α = (H+1)/(H+n),   b_n = bonus_scale · √(H³ log(SAKH/δ) / n)

    The paper leaves the constant of b_n open. The arguments are those of `AQUCB`, less `epsilon`.
    With an aggregation, its M cells take the place of the SA pairs.
    """

    def confidence(self, xp: Any = jnp) -> Array:
        """ι."""
        return xp.log(self.aggregation.num_cells * (self.planned_episodes * self.task.horizon / self.delta))

    def printed_constant(self, xp: Any = jnp) -> Array:
        return xp.sqrt(self.task.horizon**3 * self.confidence(xp))

    def revised(
        self, extra: Any, where: tuple[Array, Array], old: Array, reward: Array, ahead: Array, n: Array
    ) -> tuple[Array, Any]:
        target = reward + jnp.minimum(ahead, self.task.horizon) + self.scaled_bonus(n)
        return old + self.alpha(n) * (target - old), extra
