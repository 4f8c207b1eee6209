"""Value iteration on an empirical model with noisy rewards."""

import dataclasses
import math
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import lax

from ..pytree import Array
from ..rng import Rng
from ..tables import expected, read
from .base import checked_bonus_options
from .planning import Experience, Planner


class RLSVI(Planner):
    """Tabular randomised least-squares value iteration, with the β_k of Russo (arXiv:1906.02870).

    Before episode k, with n the visits to a pair, and r̂ and P̂ zero where n is:

        Q_h(s, a) = r̂_h(s, a) + P̂_h(s, a) · V_{h+1} + bonus_scale · √(β_k / (n+1)) · z
        β_k = ½ S H³ log(2HSAk),   z a fresh standard normal for each stage, state and action

    Args:
        bonus_scale: Multiplies the noise's standard deviation. The theorem needs 1.
        stationary: Whether one model pools the data of all stages. None pools them if env
            is a finite MDP whose tables have no stage axis.
        ties: "random", or "first" to take the lowest-numbered of the best actions.
    """

    suited_bonus: ClassVar[float] = 0.2

    bonus_scale: Array = 1.0
    stationary: bool | None = dataclasses.field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(**checked_bonus_options(self))

    def beta(self, episode: Array, xp: Any = jnp) -> Array:
        """β_k."""
        horizon, (_, states, actions) = float(self.task.horizon), self.model_shape
        return states * horizon**3 / 2 * xp.log(2 * horizon * states * actions * episode)

    def begin(self, state: Experience, time: Array, rng: Rng) -> Experience:
        spread, pairs = self.bonus_scale * jnp.sqrt(self.beta(time.astype(float))), self.model_shape[1:]
        streams = jnp.arange(math.prod(pairs), dtype=jnp.int32).reshape(pairs)

        def backup(stage: Array, previous: Array, ahead: Array) -> Array:
            moves = read(state.moves, stage)
            n = moves.sum(-1)
            mean = (read(state.earned, stage) + expected(moves, ahead)) / jnp.maximum(n, 1)
            return mean + spread * lax.rsqrt(n + 1) * rng.normal(stage * streams.size + streams)

        return self.planned(state, backup)

    def late_bonus(self, length: int) -> float:
        return np.sqrt(self.beta(length, np) / (self.fair_share(length) + 1))

    def remedy(self, length: int) -> str:
        """Its values start low, so only the noise makes it explore."""
        suited = self.suited_scale(length)
        if suited and self.bonus_scale < suited / 3:
            return f"its noise is too small to make it explore; try bonus_scale={suited:g}"
        return super().remedy(length)
