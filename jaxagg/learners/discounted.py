"""Optimistic discounted Q-learning over an agent state: three schedules for one update rule.

[SA] is Dong, Van Roy and Zhou, "Simple Agent, Complex Environment", arXiv:2102.05261, in its early
version, and [JMLR] its journal version, JMLR 23 (2022).
"""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import lax

from .. import checks
from ..agent_state import last_observation
from ..models.agent_state import AgentState
from ..models.environment import Environment, to_model_units
from ..on_host import on_cpu
from ..pytree import Array, Pytree, evolve
from ..rng import Rng
from ..tables import pick, read, write
from .base import NEVER, Choice, Learner, Transition, checked_bonus_options
from .cells import Piece, check_piece
from .greedy import TIES, best_value, greedy_action, greedy_probabilities


def check_agent_state(agent_state: Any) -> None:
    if not isinstance(agent_state, AgentState | None):
        kind = type(agent_state).__name__
        raise TypeError(f"agent_state must come from ja.agent_state, such as window(env, 2), not be a {kind}")


class AgentStateLearner(Learner):
    """A continuing learner that sees an agent state: by default, the last observation."""

    episodic: ClassVar[bool] = False

    agent_state: AgentState = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        check_agent_state(self.agent_state)

    def bind(self, env: Environment, length: int) -> Self:
        bound = super().bind(env, length)
        return bound if self.agent_state is not None else evolve(bound, agent_state=last_observation(env))

    def masked(self, table: Array) -> Array:
        """A table [S, A] with NaN in the rows that only pad it."""
        return jnp.where(jnp.arange(len(table))[:, None] < self.agent_state.num_states, table, jnp.nan)


class Values(NamedTuple):
    shortfall: Array  # [S, A], Q − τ, so that raising τ raises every Q for nothing
    counts: Array  # [S, A]
    phase_start: Array
    latest: Array  # the last step learned from


class DiscountedLearner(AgentStateLearner):
    """With τ = 1/(1−γ) and β from `rule`, the n-th visit to (s, a) makes

    Q(s, a) ← (1−α) Q(s, a) + α (r + γ max Q(s', ·) + bonus_scale · β/√n),   α = (2τ+1)/(2τ+n).
    """

    _: dataclasses.KW_ONLY
    step_size: Piece | None = None
    bonus: Piece | None = None
    ties: str = "random"

    if TYPE_CHECKING:  # fields of the subclasses, each of which has its own order of arguments

        @property
        def bonus_scale(self) -> Array: ...
        @property
        def cap(self) -> bool: ...

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(**checked_bonus_options(self))
        check_piece("step_size", self.step_size)
        check_piece("bonus", self.bonus)
        checks.choice("ties", self.ties, TIES)

    def rule(self, phase_start: Array, time: Array, xp: Any = jnp) -> tuple[Array, Array]:
        """τ and β at step `time` of the phase that began at `phase_start`; both steps are floats."""
        raise NotImplementedError

    def phase_starts(self) -> np.ndarray:
        """The steps, after 0, at which phases begin."""
        return np.zeros(0, np.int32)

    def next_phase(self, time: Array) -> Array:
        starts = np.append(self.phase_starts(), NEVER)
        return jnp.where(starts > time, starts, NEVER).min()

    def init(self, rng: Rng) -> Values:
        shape = self.agent_state.capacity, self.task.num_actions
        return Values(jnp.zeros(shape, jnp.float64), jnp.zeros(shape, jnp.int32), jnp.int32(0), jnp.int32(0))

    def begin(self, state: Values, time: Array, rng: Rng) -> Values:
        return state._replace(counts=jnp.zeros_like(state.counts), phase_start=time)

    def q_values(self, state: Values, observation: Array, stage: Array) -> Array:
        return read(state.shortfall, observation)

    def act(self, state: Values, observation: Array, stage: Array, rng: Rng) -> Choice:
        values = self.offered_values(state, observation, stage)
        action = greedy_action(values, rng, self.ties)
        return Choice(action, pick(values, action))

    def policy(self, state: Values, observation: Array, stage: Array) -> Array:
        return greedy_probabilities(self.offered_values(state, observation, stage), self.ties)

    def update(self, state: Values, step: Transition) -> Values:
        where = step.observation, step.action
        old = step.memo if self.is_built_in else read(state.shortfall, *where)
        visits = read(state.counts, *where) + 1
        n, (tau, beta) = (
            visits.astype(float),
            self.rule(state.phase_start.astype(float), step.time.astype(float)),
        )
        alpha = self.step_size(n) if self.step_size else (2 * tau + 1) / (2 * tau + n)
        bonus = self.bonus_scale * self.bonus(n) if self.bonus else self.bonus_scale * beta * lax.rsqrt(n)
        ahead = best_value(self.offered_values(state, step.next_observation, step.next_stage))
        new = old + alpha * (step.reward - 1 + (1 - 1 / tau) * ahead + bonus - old)  # γτ − τ = −1
        shortfall = write(state.shortfall, where, jnp.minimum(new, 0.0) if self.cap else new)
        return Values(shortfall, write(state.counts, where, visits), state.phase_start, step.time)

    def tables(self, state: Values) -> dict[str, Array]:
        tau, _ = self.rule(state.phase_start.astype(float), state.latest.astype(float))
        return {
            "q": self.masked(to_model_units(self.task, state.shortfall + tau, tau)),
            "counts": state.counts,
        }

    def _rules(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        starts = np.insert(self.phase_starts(), 0, 0)
        with on_cpu():  # a user's schedule may call JAX
            tau, beta = self.rule(1.0 * starts[starts.searchsorted(times, "right") - 1], 1.0 * times, np)
        return np.broadcast_to(tau, times.shape), np.broadcast_to(beta, times.shape)

    def discounts(self, length: int) -> list[float]:
        last = length - 1
        times = np.array([0, *(start for start in _doubling(20) if start < last), last])
        return sorted({float(1 - 1 / tau) for tau in self._rules(times)[0] if tau > 1})

    def late_bonus(self, length: int) -> float | None:
        fair_share = max(length / (self.agent_state.num_states * self.task.num_actions), 1)
        return None if self.bonus else self._rules(np.array([length - 1]))[1][0] / np.sqrt(fair_share)


def _doubling(first: int) -> np.ndarray:
    times = first << np.arange(31, dtype=np.int64)
    return times[times < NEVER].astype(np.int32)


class DiscountedQ(DiscountedLearner):
    """Discounted Q-learning with a fixed γ ([SA], Algorithm 2; [JMLR], Algorithm 1).

    Q starts at τ = 1/(1−γ). At the n-th visit to (s, a):

        Q(s, a) ← (1−α) Q(s, a) + α (r + γ max Q(s', ·) + bonus_scale · β/√n)
        α = (2τ+1)/(2τ+n),   β = 4 τ^1.5 √log(4T)

    Args:
        agent_state: What the learner remembers. By default the last observation.
        discount: γ.
        bonus_scale: Multiplies the bonus. The theorem needs 1.
        planned_steps: T. By default the length of the run.
        cap: Whether Q is capped at τ, as in [JMLR].
        log_term: "4T" as in [SA], or "2T^2" as in [JMLR].
        step_size: A function of n in place of α. An optax schedule serves.
        bonus: A function of n in place of β/√n.
        ties: "random", or "first" to take the lowest-numbered of the best actions.
    """

    discount: Array = None
    bonus_scale: Array = 1.0
    _: dataclasses.KW_ONLY
    planned_steps: Array = None
    cap: bool = False
    log_term: str = "4T"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(discount=checks.number("discount", self.discount, 0, 1, "[)"))
        self._set(cap=checks.flag("cap", self.cap))
        checks.choice("log_term", self.log_term, ("4T", "2T^2"))

    def rule(self, phase_start: Array, time: Array, xp: Any = jnp) -> tuple[Array, Array]:
        tau, plan = 1 / (1 - self.discount), self.planned_steps
        return tau, 4 * tau * xp.sqrt(tau * xp.log(4 * plan if self.log_term == "4T" else 2 * plan * plan))

    def discounts(self, length: int) -> list[float]:
        return [self.discount]


class OptimisticQ(DiscountedLearner):
    """Optimistic Q-learning with restarts ([SA], Algorithm 1).

    It is `DiscountedQ`, begun afresh at steps 0, 40, 80, 160, …; the agent state carries on. With L the
    step of the next restart, γ = 1 − L^(−exponent) and β = 4 √(log L) / (1−γ)^1.5.

    Args:
        agent_state: What the learner remembers. By default the last observation.
        bonus_scale: Multiplies the bonus. The theorem needs 1.
        exponent: The theorem's T^(4/5) needs 1/5.
        step_size: As for `DiscountedQ`, like `bonus` and `ties`.
    """

    cap: ClassVar[bool] = False

    bonus_scale: Array = 1.0
    exponent: Array = dataclasses.field(default=0.2, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(exponent=checks.number("exponent", self.exponent, 0, 1, "(]"))

    def phase_starts(self) -> np.ndarray:
        return _doubling(40)

    def begin(self, state: Values, time: Array, rng: Rng) -> Values:
        return self.init(rng)._replace(phase_start=time)

    def rule(self, phase_start: Array, time: Array, xp: Any = jnp) -> tuple[Array, Array]:
        log_end = xp.log(xp.maximum(2 * phase_start, 40))
        tau = xp.exp(self.exponent * log_end)
        return tau, 4 * tau * xp.sqrt(tau * log_end)


class Schedule(Pytree):
    """How `GrowingHorizonQ` plans further ahead as time goes on.

    Attributes:
        horizon: τ as a function of the time t = 1, 2, …, a float. Q starts at 1 and rises with τ from τ(0).
        bonus: β as a function of t.
        first_change: If given, both are read at c(t), the latest of 1, `first_change`, twice that, four
            times that, … that is at most t, and counts are zeroed when c changes. c(0) is 1.
    """

    horizon: Callable[[Array], Array]
    bonus: Callable[[Array], Array]
    first_change: int | None = None

    def __post_init__(self) -> None:
        if not (callable(self.horizon) and callable(self.bonus)):
            raise TypeError("a Schedule's horizon and bonus must be functions of time")
        if self.first_change is not None:
            self._set(first_change=checks.count("first_change", self.first_change, 2, int(NEVER)))


def _printed(horizon_factor: float, bonus_factor: float, first_change: int | None) -> Schedule:
    # Both powers come from one logarithm and one exponential, which the smooth schedule needs at every step.
    def tenth_root(t: Array) -> Array:
        return _library(t).exp(0.1 * _library(t).log(t))

    def bonus(t: Array) -> Array:
        return bonus_factor * tenth_root(t) ** 3 * _library(t).sqrt(np.log(2) + 2 * _library(t).log(t))

    return Schedule(lambda t: horizon_factor * tenth_root(t) ** 2, bonus, first_change)


def _library(x: Array) -> Any:
    return np if isinstance(x, np.ndarray) else jnp


_SCHEDULES = {"theory": _printed(1.0, 4.0, first_change=20), "smooth": _printed(1.5, 0.44, first_change=None)}


class GrowingHorizonQ(DiscountedLearner):
    """Optimistic Q-learning with a growing horizon ([JMLR], Algorithm 2).

    At time t it adds τ(t) − τ(t−1) to every Q, takes the step of `DiscountedQ` with γ = 1 − 1/τ(t), and caps
    the updated Q at τ(t). With c the latest of 1, 20, 40, 80, … that is at most t:

        "theory": τ = c^0.2,       β = 4 c^0.3 √log(2c²),      counts are zeroed when c changes
        "smooth": τ = 1.5 t^0.2,   β = 0.44 t^0.3 √log(2t²),   counts are kept

    Args:
        agent_state: What the learner remembers. By default the last observation.
        schedule: "theory", "smooth" or a `Schedule`.
        bonus_scale: Multiplies β.
        step_size: As for `DiscountedQ`, like `bonus` and `ties`.
    """

    cap: ClassVar[bool] = True

    schedule: str | Schedule = "theory"
    bonus_scale: Array = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.schedule, Schedule):
            checks.choice("schedule", self.schedule, _SCHEDULES)

    @property
    def _schedule(self) -> Schedule:
        return _SCHEDULES[self.schedule] if isinstance(self.schedule, str) else self.schedule

    def bind(self, env: Environment, length: int) -> Self:
        bound = super().bind(env, length)
        if isinstance(self.schedule, Schedule) and not checks.is_traced(self.schedule):
            times = np.geomspace(1, length, 64).astype(int) - 1
            tau, beta = bound._rules(times)
            if (bad := ~((tau >= 1) & (beta >= 0) & np.isfinite(tau + beta))).any():
                found = f"at t = {times[bad][0] + 1} they are {tau[bad][0]:g} and {beta[bad][0]:g}"
                raise ValueError(f"a schedule needs a finite horizon ≥ 1 and bonus ≥ 0, but {found}")
        return bound

    def phase_starts(self) -> np.ndarray:
        first = self._schedule.first_change
        return _doubling(first) - 1 if first else super().phase_starts()  # step 0 is t = 1

    def init(self, rng: Rng) -> Values:
        state, schedule = super().init(rng), self._schedule
        before = schedule.horizon(jnp.float64(1 if schedule.first_change else 0))
        return state._replace(shortfall=state.shortfall + (1 - before))

    def rule(self, phase_start: Array, time: Array, xp: Any = jnp) -> tuple[Array, Array]:
        t = (phase_start if self._schedule.first_change else time) + 1
        return self._schedule.horizon(t), self._schedule.bonus(t)
