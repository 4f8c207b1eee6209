"""Episodic Q-learning with one value for each stage and cell."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp

from .. import checks
from ..aggregation import identity
from ..models.aggregation import Aggregation
from ..models.environment import Environment, to_model_units
from ..pytree import Array, evolve
from ..rng import Rng
from ..tables import pick, read, write
from .base import Choice, Learner, Transition
from .greedy import TIES, best_value, greedy_action, greedy_probabilities

# A function of a cell's visit count n = 1, 2, …, which it gets as a float. An optax schedule is one.
Piece = Callable[[Array], Array]


class Cells(NamedTuple):
    q: Array  # [H, M]
    counts: Array  # [H, M]
    extra: Any = None


class CellLearner(Learner):
    """Q_h(m) starts at H, and each visit to cell m replaces it by what `revised` returns.

    Stage h writes table h and reads table h+1, which this episode has not changed yet, so learning online
    equals learning from each trajectory after it ends.
    """

    episodic: ClassVar[bool] = True

    aggregation: Aggregation = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if not isinstance(self.aggregation, Aggregation | None):
            kind = type(self.aggregation).__name__
            raise TypeError(
                f"aggregation must come from ja.aggregation, such as identity(env), not be a {kind}"
            )
        checks.choice("ties", self.tie_rule, TIES)

    @property
    def stagewise(self) -> bool:
        return self.is_built_in  # a user's subclass may share more between stages

    def bind(self, env: Environment, length: int) -> Self:
        bound = super().bind(env, length)
        return bound if self.aggregation is not None else evolve(bound, aggregation=identity(env))

    def init(self, rng: Rng) -> Cells:
        shape = self.task.horizon, self.aggregation.capacity
        return Cells(jnp.full(shape, self.task.horizon, jnp.float64), jnp.zeros(shape, jnp.int32))

    def q_values(self, state: Cells, observation: Array, stage: Array) -> Array:
        return read(state.q, stage, self.aggregation.row(stage, observation))

    def choose(self, state: Cells, values: Array, rng: Rng) -> Array:
        return greedy_action(values, rng, self.tie_rule)

    def act(self, state: Cells, observation: Array, stage: Array, rng: Rng) -> Choice:
        cells, values = (
            self.aggregation.row(stage, observation),
            self.offered_values(state, observation, stage),
        )
        action = self.choose(state, values, rng)
        return Choice(action, (pick(cells, action), pick(values, action)))

    def policy(self, state: Cells, observation: Array, stage: Array) -> Array:
        return greedy_probabilities(self.offered_values(state, observation, stage), self.tie_rule)

    def update(self, state: Cells, step: Transition) -> Cells:
        if self.is_built_in:
            cell, old = step.memo
        else:  # a subclass may have changed the action or the values after the memo was made
            cell = self.aggregation.row(step.stage, step.observation)[step.action]
            old = read(state.q, step.stage, cell)
        where = step.stage, cell
        visits = read(state.counts, *where) + 1
        ahead = jnp.where(
            step.last, 0.0, best_value(self.offered_values(state, step.next_observation, step.next_stage))
        )
        new, extra = self.revised(state.extra, where, old, step.reward, ahead, visits.astype(float))
        return Cells(write(state.q, where, new), write(state.counts, where, visits), extra)

    def revised(
        self, extra: Any, where: tuple[Array, Array], old: Array, reward: Array, ahead: Array, n: Array
    ) -> tuple[Array, Any]:
        """The cell's value after its n-th visit, given the best value `ahead`, and the new `extra`."""
        raise NotImplementedError

    def tables(self, state: Cells) -> dict[str, Array]:
        steps_left = jnp.arange(self.task.horizon, 0, -1)[:, None]
        real = jnp.arange(self.aggregation.capacity) < self.aggregation.num_cells
        return {
            "q": jnp.where(real, to_model_units(self.task, state.q, steps_left), jnp.nan),
            "counts": state.counts,
        }


def check_piece(name: str, piece: Any) -> None:
    if piece is not None and not callable(piece):
        hint = (
            "To scale the bonus, use bonus_scale"
            if name == "bonus"
            else f"For a constant, use lambda n: {piece}"
        )
        raise TypeError(f"{name} must be a function of the visit count, not {piece!r}. {hint}")
