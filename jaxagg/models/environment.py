"""The protocol that every environment follows."""

from typing import TYPE_CHECKING, Any, Protocol

from ..pytree import Array, Pytree
from ..rng import Rng


class Environment(Pytree):
    """An environment, as pure functions of one lane. Its hidden state is any pytree.

    A subclass defines `reset` and `step`, and gives these as fields, class attributes or properties:

    Attributes:
        num_actions: Actions are 0..num_actions−1.
        horizon: Stages in an episode, or None for one endless stream.
        num_observations: Observations are 0..num_observations−1, or None if they are not integers.
        reward_range: The learner sees rewards mapped from this range to [0, 1].
        optimal_value: The best expected return of an episode, or the best gain. Without it, or tables to
            compute it from, a run reports reward and no regret.
    """

    if TYPE_CHECKING:

        @property
        def num_actions(self) -> int: ...
        @property
        def horizon(self) -> int | None: ...
        @property
        def num_observations(self) -> int | None: ...
        @property
        def reward_range(self) -> tuple[Array, Array]: ...
        @property
        def optimal_value(self) -> Array | None: ...

    else:
        # Not class attributes, which a subclass's required field of the same name would take as its default.
        def __getattr__(self, name: str) -> Any:
            if name in _DEFAULTS and not hasattr(type(self), name):
                return _DEFAULTS[name]
            return object.__getattribute__(self, name)  # raises again whatever a property raised

    def reset(self, rng: Rng) -> tuple[Any, Array]:
        """The first hidden state and observation."""
        raise NotImplementedError(f"{type(self).__name__} must define reset(rng)")

    def step(self, state: Any, action: Array, stage: Array, rng: Rng) -> tuple[Any, Array, Array]:
        """The next hidden state, the observation and the reward. Without a horizon, `stage` is 0."""
        raise NotImplementedError(f"{type(self).__name__} must define step(state, action, stage, rng)")


_DEFAULTS = {"horizon": None, "num_observations": None, "reward_range": (0.0, 1.0), "optimal_value": None}


class HasRewardRange(Protocol):
    @property
    def reward_range(self) -> tuple[Array, Array]: ...


def reward_width(env: HasRewardRange) -> Array:
    """What one unit of the learner's reward is worth in the model's units."""
    low, high = env.reward_range
    return high - low


def to_learner_units(env: HasRewardRange, value: Array, steps: Array = 1) -> Array:
    """A sum of `steps` rewards as the learner sees it. A difference, such as ε or Δ, has `steps=0`."""
    return (value - steps * env.reward_range[0]) * (1 / reward_width(env))


def to_model_units(env: HasRewardRange, value: Array, steps: Array = 1) -> Array:
    """The inverse of `to_learner_units`."""
    return value * reward_width(env) + steps * env.reward_range[0]
