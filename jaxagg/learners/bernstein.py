"""Episodic Q-learning whose bonus follows the variance of the values ahead."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from .. import checks
from ..pytree import Array
from ..rng import Rng
from ..tables import read, write
from .cells import Cells
from .optimistic import UCBHoeffding


class Moments(NamedTuple):
    total: Array  # [H, M], of the values ahead
    squares: Array  # [H, M]
    beta: Array  # [H, M], at the latest visit


class UCBBernstein(UCBHoeffding):
    """Q-learning with UCB-Bernstein (Jin, Allen-Zhu, Bubeck and Jordan, arXiv:1807.03765, Algorithm 2).

    The update is that of `UCBHoeffding`. With W_n the variance of the n values V_{h+1}(s') seen from a cell:

        β_n = bonus_scale · min(c₁ (√(H (W_n + H) ι / n) + √(H⁷SA) ι / n), c₂ √(H³ι / n))
        b_n = (β_n − (1−α) β_{n−1}) / (2α),   ι = log(SAKH/δ)

    The paper leaves both constants open. If they are equal, the second term is the smaller until n passes
    H⁴SAι, and the variance plays no part: lower `c1` to bring it in.

    Args:
        aggregation: As for `UCBHoeffding`, like `bonus_scale`, `delta`, `planned_episodes`, `step_size`
            and `ties`.
        c1: c₁.
        c2: c₂.
    """

    _: dataclasses.KW_ONLY
    c1: Array = 1.0
    c2: Array = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(c1=checks.number("c1", self.c1, 0), c2=checks.number("c2", self.c2, 0))
        if self.bonus is not None:
            raise ValueError("the bonus is all that sets UCBBernstein apart; give bonus= to UCBHoeffding")

    def beta(self, n: Array, variance: Array, xp: Any = jnp) -> Array:
        """β_n / bonus_scale."""
        horizon, iota = float(self.task.horizon), self.confidence(xp)
        second_order = xp.sqrt(horizon**7 * self.aggregation.num_cells) * iota / n
        bernstein = xp.sqrt(horizon * (variance + horizon) * iota / n) + second_order
        return xp.minimum(self.c1 * bernstein, self.c2 * xp.sqrt(horizon**3 * iota / n))

    def late_bonus(self, length: int) -> float | None:
        fair_share = max(length / self.aggregation.num_cells, 1)
        return self.beta(fair_share, 0.0, np) / 2

    def init(self, rng: Rng) -> Cells:
        state = super().init(rng)
        return state._replace(extra=Moments(*(jnp.zeros_like(state.q) for _ in Moments._fields)))

    def revised(
        self, extra: Moments, where: tuple[Array, Array], old: Array, reward: Array, ahead: Array, n: Array
    ) -> tuple[Array, Moments]:
        value, alpha = jnp.minimum(ahead, self.task.horizon), self.alpha(n)
        total, squares, last_beta = (read(table, *where) for table in extra)
        total, squares = total + value, squares + value * value
        beta = self.bonus_scale * self.beta(n, squares / n - (total / n) ** 2)
        new = old + alpha * (reward + value - old) + (beta - (1 - alpha) * last_beta) / 2
        return new, Moments(*(write(t, where, x) for t, x in zip(extra, (total, squares, beta), strict=True)))
