"""Optimistic value iteration on an empirical model."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from .. import checks
from ..pytree import Array
from ..rng import Rng
from ..tables import expected, read
from .base import checked_bonus_options
from .cells import Piece, check_piece
from .planning import Experience, Planner


class UCBVI(Planner):
    """UCBVI with the Chernoff-Hoeffding bonus (Azar, Osband and Munos, arXiv:1703.05449, Algorithms 1 to 3).

    Q starts at H. Before each episode, from the last stage to the first, a pair with n > 0 visits gets

        Q_h(s, a) ← min(Q_h(s, a), r̂(s, a) + P̂(s, a) · V_{h+1} + b_n)
        b_n = bonus_scale · 7 H log(5SAKH/δ) / √n

    The paper takes rewards as known. Here r̂ is the mean of those received.

    Args:
        bonus_scale: Multiplies b_n. The theorem needs 1, at which short runs learn nothing.
        delta: δ, the theorem's chance of failure.
        planned_episodes: K. By default the length of the run.
        bonus: A function of an array of counts n, in place of b_n / bonus_scale.
        monotone: Whether Q may only fall, as printed. If not, it is only capped at H, and recovers when a
            small bonus has let it fall too far.
        stationary: Whether one model pools the data of all stages, as in the paper. By default it does if
            env is a finite MDP whose tables have no stage axis.
        ties: "random", or "first" to take the lowest-numbered of the best actions.
    """

    bonus_scale: Array = 1.0
    delta: Array = 0.05
    _: dataclasses.KW_ONLY
    planned_episodes: Array = None
    bonus: Piece | None = None
    monotone: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(**checked_bonus_options(self))
        self._set(monotone=checks.flag("monotone", self.monotone))
        check_piece("bonus", self.bonus)

    def printed_constant(self, xp: Any = jnp) -> Array:
        """The paper's bonus at the first visit."""
        horizon, (_, states, actions) = self.task.horizon, self.model_shape
        return 7 * horizon * xp.log(5 * states * actions * horizon * self.planned_episodes / self.delta)

    def begin(self, state: Experience, time: Array, rng: Rng) -> Experience:
        visits = state.moves.sum(-1)
        n = jnp.maximum(visits, 1)
        bonus = self.bonus_scale * (self.bonus(n) if self.bonus else self.printed_constant() * lax.rsqrt(n))
        weight = 1 / n
        gain = jnp.where(visits > 0, state.earned * weight + bonus, jnp.inf)

        def backup(stage: Array, previous: Array, ahead: Array) -> Array:
            values = read(gain, stage) + expected(read(state.moves, stage), ahead) * read(weight, stage)
            return jnp.minimum(values, previous if self.monotone else self.task.horizon)

        return self.planned(state, backup)

    def late_bonus(self, length: int) -> float | None:
        return None if self.bonus else self.printed_constant(np) / np.sqrt(self.fair_share(length))
