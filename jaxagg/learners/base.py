"""The protocol that every learner follows."""

import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from .. import checks
from ..models.agent_state import LastObservation
from ..models.environment import Environment, reward_width
from ..models.finite import FiniteModel
from ..pytree import Array, Pytree, evolve, note, optional
from ..rng import Rng
from ..tables import read
from . import reward_sizes
from .greedy import TIES, greedy_action, greedy_probabilities

NEVER = np.int32(2**31 - 1)
# As shares of the spread of the rewards: a late bonus that stops all learning, and a spread that slows it.
_SWAMPING, _NARROW = 0.7, 0.02
_SHORTEST = 100  # episodes or steps, below which no bonus would help
_PLANS = ("planned_episodes", "planned_steps")


class Task(Pytree):
    """What a learner is told about the run that it is in.

    Attributes:
        horizon: Stages in an episode, or None for one endless stream.
        num_actions: A.
        num_observations: The number of integer observations that the environment has, or None.
        reward_range: The model's rewards that the learner sees as 0 and 1.
        offered: Where some states lack some actions, the table that `Learner.offered` reads; otherwise None.
        reward_spread: The span of the model's mean rewards, as a share of `reward_range`. It is for advice.
        penalty: The worst reward that lies far below the others, or 0. `reward_spread` leaves those out.
    """

    horizon: Any
    num_actions: int
    num_observations: Any
    reward_range: tuple[Array, Array]
    offered: Array | None = None
    reward_spread: float = note(default=1.0)
    penalty: float = note(default=0.0)


class Choice(NamedTuple):
    """An action, with anything that `update` would otherwise have to look up again."""

    action: Array
    memo: Any = None


class Transition(NamedTuple):
    """One step of experience.

    Attributes:
        time: The episode, from 1, or the step, from 0.
        stage: From 0 to H−1; always 0 without a horizon.
        observation: What the learner saw: its agent state, if it has one.
        action: What it did.
        reward: In the learner's units, [0, 1].
        next_stage: `stage + 1`, or H−1 again at the last stage, so that it can always index a table.
        next_observation: What it saw next.
        last: Whether the episode ended here. Nothing is earned afterwards.
        memo: From the `Choice` that `act` returned.
        rng: Random numbers for the update, independent of those of `act`.
    """

    time: Array
    stage: Array
    observation: Array
    action: Array
    reward: Array
    next_stage: Array
    next_observation: Array
    last: Array
    memo: Any
    rng: Rng = None  # type: ignore[assignment]


class Learner(Pytree):
    """A learner, as pure functions of one lane. Its state is any pytree of arrays.

    A subclass defines `init`, `update` and `q_values`, and then acts greedily with random tie-breaks.
    One that acts otherwise defines `act` too, and `policy` if it wants exact regret.

    Attributes:
        episodic: True or False for a learner that suits one setting only.
        task: The sizes of the problem. It is filled in before any of the methods is called.
        planned_episodes: If a learner has this field, or `planned_steps`, and it is None, it becomes the
            length of the run. There is no other way to know that length, so runs can be extended safely.
        agent_state: If a continuing learner has one, it sees that in place of the observation.
    """

    episodic: ClassVar[bool | None] = None
    learns: ClassVar[bool] = True  # whether the rewards have any effect on it
    samples_policy: ClassVar[bool] = False  # whether `act` draws its action from `policy`
    warm_up: ClassVar[bool] = False  # whether an episode 0, which adds no regret, comes first
    replans: ClassVar[bool] = False  # whether `begin` may change every value, and `update` none
    suited_bonus: ClassVar[float] = 0.03  # a late bonus that works well, as a share of the rewards' spread

    task: Task = dataclasses.field(default=None, kw_only=True, repr=False)  # type: ignore[assignment]

    @property
    def tie_rule(self) -> str:
        return optional(self, "ties", "random")

    @property
    def stagewise(self) -> bool:
        """Whether an update at one stage is sure to leave the next stage's action alone."""
        return False

    @property
    def is_built_in(self) -> bool:
        """Whether it is one of jaxagg's own. A subclass may override any method, so less can be assumed."""
        return type(self).__module__.startswith("jaxagg.")

    @property
    def keeps_policy(self) -> bool:
        """Whether it is sure to follow, all through an episode, the policy with which it began it."""
        return self.is_built_in

    @property
    def sees_states(self) -> bool:
        """Whether what it sees is the environment's own observation."""
        return isinstance(optional(self, "agent_state"), LastObservation | None)

    def offered(self, observation: Array, stage: Array) -> Array:
        """[A], whether each action may be taken. Taking one that may not stops the run.

        For a learner with an agent state, the arguments are ignored and the answer is for the environment's
        true state. In `act` that is the current state, and in `update` it is the state just reached.
        """
        if self.task.offered is None:
            return jnp.ones(self.task.num_actions, bool)
        return read(self.task.offered, stage, observation)

    def among_offered(self, values: Array, observation: Array, stage: Array) -> Array:
        """Values [A] with −inf for each action that is not offered, so that no maximum counts it."""
        if self.task.offered is None:
            return values
        return jnp.where(self.offered(observation, stage), values, -jnp.inf)

    def offered_values(self, state: Any, observation: Array, stage: Array) -> Array:
        """`q_values`, with −inf for each action that is not offered."""
        return self.among_offered(self.q_values(state, observation, stage), observation, stage)

    def bind(self, env: Environment, length: int) -> Self:
        """This learner, ready for `length` episodes or steps of `env`. Raises if it does not suit them."""
        name = type(self).__name__
        if self.episodic and env.horizon is None:
            raise ValueError(
                f"learner {name} is episodic, but env is continuing. Give the environment a horizon, "
                "or use a continuing learner such as OptimisticQ"
            )
        if self.episodic is False and env.horizon is not None:
            raise ValueError(
                f"learner {name} is for continuing environments, but env has horizon {env.horizon}. "
                "Leave out the horizon, or use an episodic learner such as AQUCB"
            )
        if env.horizon is not None and optional(self, "agent_state") is not None:
            raise ValueError(f"agent_state is for continuing environments, but env has horizon {env.horizon}")
        for part in ("aggregation", "agent_state"):
            if optional(self, part) is not None:
                getattr(self, part).check(env)
        low, high = env.reward_range
        # Python's integers, because NumPy's would be traced.
        horizon, observations = (size and int(size) for size in (env.horizon, env.num_observations))
        task = Task(horizon, int(env.num_actions), observations, (1.0 * low, 1.0 * high))
        if isinstance(env, FiniteModel):
            task = evolve(task, offered=env.offered)
        if isinstance(env, FiniteModel) and self.learns and not checks.is_traced(env):
            reward_sizes.check_learnable(sizes := reward_sizes.measured(env))
            task = evolve(task, reward_spread=float(sizes.spread / reward_width(env)), penalty=sizes.penalty)
        checks.choice("ties", self.tie_rule, TIES)
        if self.episodic is not None:
            checks.flag(f"{name}.episodic", self.episodic)
        unplanned = [name for name in _PLANS if optional(self, name, 0) is None]
        return evolve(self, task=task, **dict.fromkeys(unplanned, float(length)))

    def init(self, rng: Rng) -> Any:
        """The state before any experience."""
        raise NotImplementedError(f"{type(self).__name__} must define init(rng)")

    def update(self, state: Any, step: Transition) -> Any:
        """The state after one more step."""
        raise NotImplementedError(f"{type(self).__name__} must define update(state, step)")

    def q_values(self, state: Any, observation: Array, stage: Array) -> Array:
        """[A], the learner's value of each action, in its own units."""
        raise NotImplementedError(f"{type(self).__name__} must define q_values(state, observation, stage)")

    def act(self, state: Any, observation: Array, stage: Array, rng: Rng) -> Array | Choice:
        """An action."""
        return greedy_action(self.offered_values(state, observation, stage), rng, self.tie_rule)

    def policy(self, state: Any, observation: Array, stage: Array) -> Array:
        """[A], the probability that `act` takes each action."""
        return greedy_probabilities(self.offered_values(state, observation, stage), self.tie_rule)

    def begin(self, state: Any, time: Array, rng: Rng) -> Any:
        """The state at the start of an episode or, without a horizon, of a phase: plan or restart."""
        return state

    def next_phase(self, time: Array) -> Array:
        """The first step after `time` at which a phase begins. The first phase begins at step 0."""
        return NEVER

    def tables(self, state: Any) -> dict[str, Array]:
        """The tables that a run can record: "q", in the model's units, and "counts"."""
        return {}

    def discounts(self, length: int) -> list[float]:
        """The discounts at which a run of this length measures its agent state's distortion."""
        return []

    def late_bonus(self, length: int) -> float | None:
        """The bonus at `bonus_scale=1` once an entry has had its share of the visits, if that is known."""
        return None

    def suited_scale(self, length: int) -> float | None:
        """A `bonus_scale` at which a run of this length learns well, to one digit, if that is known."""
        late, spread = self.late_bonus(length), self.task.reward_spread
        return float(f"{self.suited_bonus * spread / late:.0e}") if late and spread else None

    def advice(self, length: int) -> str | None:
        """A line to show before a run whose result would look broken."""
        late, scale, spread = self.late_bonus(length), optional(self, "bonus_scale"), self.task.reward_spread
        if length < _SHORTEST or not (late and spread) or scale * late < _SWAMPING * spread:
            return None
        unit = "steps" if self.task.horizon is None else "episodes"
        return (
            f"at bonus_scale={scale:g} the bonus of {type(self).__name__} outweighs the differences between "
            f"rewards for all {length:,} {unit}, so it learns next to nothing and regret looks linear; "
            + f"{_narrow_rewards(self.task)}, or else " * (spread < _NARROW)
            + f"try bonus_scale={self.suited_scale(length):g}"
        )

    def remedy(self, length: int) -> str:
        """What to try after a run in which it has learned nothing, though `advice` had none."""
        if self.task.reward_spread < _NARROW:
            return _narrow_rewards(self.task)
        return "it may need a longer run, or more cells or agent states"


def _narrow_rewards(task: Task) -> str:
    if task.penalty:
        return f"a penalty of {task.penalty:g} dwarfs the other rewards, so give forbidden actions -inf"
    spread = task.reward_spread
    return f"the rewards span {spread:.1g} of the model's reward_range, so give it one that fits them"


def has_policy(learner: Learner) -> bool:
    """Whether `policy` stands for `act`, which it cannot if a subclass changed how it acts alone."""
    return "policy" in vars(_nearest_with(learner, "act", "choose", "policy"))


def ignores_own_policy(learner: Learner) -> bool:
    """Whether a subclass gave it a `policy` and left it acting as one of jaxagg's own does."""
    acting, describing = _nearest_with(learner, "act", "choose"), _nearest_with(learner, "policy")
    is_own = [not kind.__module__.startswith("jaxagg.") for kind in (acting, describing)]
    return is_own == [False, True] and not learner.samples_policy


def _nearest_with(learner: Learner, *methods: str) -> type:
    return next(kind for kind in type(learner).__mro__ if set(methods) & set(vars(kind)))


def checked_bonus_options(learner: Any) -> dict[str, Array]:
    """A learner's `bonus_scale` and, where it has them, its `delta` and planned length."""
    options = {"bonus_scale": checks.number("bonus_scale", learner.bonus_scale, 0)}
    if hasattr(learner, "delta"):
        options["delta"] = checks.number("delta", learner.delta, 0, 1, "()")
    for name in _PLANS:
        if optional(learner, name) is not None:
            options[name] = checks.number(name, getattr(learner, name), 1)
    return options
