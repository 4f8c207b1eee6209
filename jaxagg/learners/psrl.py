"""Posterior sampling, with gamma variates drawn in code that both engines can run."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .. import checks
from ..pytree import Array
from ..rng import Rng
from ..tables import expected, read
from .base import Transition
from .planning import MAX_PLANNER_ENTRIES, Experience, Planner, added

# A variate's first stream is below this, and its later draws are this far apart.
_STRIDE = np.uint32(4 * MAX_PLANNER_ENTRIES)
_LONGEST_LOOP = 64  # variates drawn one by one, which wastes the fewest proposals and compiles fastest


def log_gamma_variates(shapes: Array, streams: Array, *, rng: Rng) -> Array:
    """Logarithms of Gamma(shape, 1) variates, which themselves underflow for small shapes.

    Gamma(shape + 1) comes from Marsaglia and Tsang's rejection method, and is multiplied by U^(1/shape).
    """
    d, rng = shapes + 2 / 3, rng.reserved(streams)

    def propose(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        offset, found = carry  # 0 where nothing has been accepted yet
        x = rng.normal(streams + offset)
        v = (1 + x * lax.rsqrt(9 * d)) ** 3
        threshold = x * x / 2 + d * (1 - v + jnp.log(v))
        rejected = (v <= 0) | (jnp.log(rng.uniform(streams + offset + _STRIDE)) >= threshold)
        return offset + 2 * _STRIDE, jnp.where((found == 0) & ~rejected, d * v, found)

    _, boosted = lax.while_loop(lambda carry: (carry[1] == 0).any(), propose, (_STRIDE, jnp.zeros_like(d)))
    return jnp.log(boosted) + jnp.log(rng.uniform(streams)) / shapes


def _log_gamma_row(shapes: Array, first_stream: Array, rng: Rng) -> Array:
    streams = first_stream + jnp.arange(len(shapes), dtype=jnp.uint32)
    if len(shapes) > _LONGEST_LOOP:
        return log_gamma_variates(shapes, streams, rng=rng)
    return lax.map(lambda pair: log_gamma_variates(*pair, rng=rng), (shapes, streams))


class PSRL(Planner):
    """Posterior sampling for reinforcement learning (Osband, Russo and Van Roy, arXiv:1306.0940).

    Before each episode it draws one MDP from its posterior, and follows that MDP's optimal policy. Each
    pair's successor has a Dirichlet prior. Its reward, counted in [0, 1], has a normal-gamma prior:

        precision λ ~ Gamma(n₀/2, rate n₀σ₀²/2),   mean ~ Normal(μ₀, 1/(n₀λ))

    The defaults are the values in the paper's section 6.

    Args:
        concentration: The Dirichlet prior's weight on each successor. By default 1/S.
        prior_mean: μ₀.
        prior_variance: σ₀².
        prior_count: n₀, the number of rewards that the prior is worth.
        stationary: Whether one model pools the data of all stages, as in the paper. By default it does if
            env is a finite MDP whose tables have no stage axis.
        ties: "random", or "first" to take the lowest-numbered of the best actions.
    """

    concentration: Array = None
    _: dataclasses.KW_ONLY
    prior_mean: Array = 1.0
    prior_variance: Array = 1.0
    prior_count: Array = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(prior_mean=checks.number("prior_mean", self.prior_mean))
        for name in "prior_variance", "prior_count", *["concentration"] * (self.concentration is not None):
            self._set(**{name: checks.number(name, getattr(self, name), 0, ends="()")})

    def init(self, rng: Rng) -> Experience:
        return super().init(rng)._replace(extra=jnp.zeros(self.model_shape))  # sums of squared rewards

    def update(self, state: Experience, step: Transition) -> Experience:
        return (
            super().update(state, step)._replace(extra=added(state.extra, self.entry(step), step.reward**2))
        )

    def sample_pair(
        self, moves: Array, earned: Array, squares: Array, stream: Array, *, rng: Rng
    ) -> tuple[Array, Array]:
        """One pair's transition probabilities and mean reward, from its posterior. It uses S + 2 streams."""
        count = self.prior_count + moves.sum()
        mean = (self.prior_count * self.prior_mean + earned) / count
        scatter = jnp.maximum(squares + self.prior_count * self.prior_mean**2 - count * mean**2, 0)
        rate = (self.prior_count * self.prior_variance + scatter) / 2
        weights = moves + (1 / len(moves) if self.concentration is None else self.concentration)
        logs = _log_gamma_row(jnp.append(weights, count / 2), stream + 1, rng)
        deviation = jnp.sqrt(rate / count) * jnp.exp(-logs[-1] / 2)
        return jax.nn.softmax(logs[:-1]), mean + deviation * rng.normal(stream)

    def sample_model(self, state: Experience, rng: Rng) -> tuple[Array, Array]:
        """Transition probabilities [G, S, A, S] and mean rewards [G, S, A], from the posterior."""
        pairs, states = state.earned.size, self.task.num_observations
        streams = jnp.arange(pairs, dtype=jnp.uint32) * np.uint32(states + 2)
        data = state.moves.reshape(pairs, states), state.earned.ravel(), state.extra.ravel(), streams
        transitions, rewards = lax.map(lambda pair: self.sample_pair(*pair, rng=rng), data)
        return transitions.reshape(state.moves.shape), rewards.reshape(self.model_shape)

    def begin(self, state: Experience, time: Array, rng: Rng) -> Experience:
        transitions, rewards = self.sample_model(state, rng.reserved())
        return self.planned(
            state, lambda stage, _, ahead: read(rewards, stage) + expected(read(transitions, stage), ahead)
        )
