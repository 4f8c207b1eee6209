"""What MDPs and POMDPs share: tables of outcomes, which the simulator and the solvers both read."""

import dataclasses
import functools
import hashlib
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from .. import checks
from ..pytree import Array, brief, fields, note
from ..rng import Rng
from ..tables import read
from .alias import alias_table, draw, draw_labelled, with_labels
from .environment import Environment

# Entries in any one table, so that flat indices fit in 32 bits and a model fits in memory.
MAX_ENTRIES = 2**28


def check_size(what: str, *shape: int) -> None:
    """Refuses a table past the size limit, before it is allocated."""
    if math.prod(map(int, shape)) > MAX_ENTRIES:
        sizes = " × ".join(f"{size:,}" for size in shape)
        raise ValueError(f"{what} would have {sizes} entries; the limit is {MAX_ENTRIES:,}")


class FiniteModel(Environment):
    """Each state and action has a list of B outcomes, padded with outcomes of probability 0.

    Tables are stored with a leading stage axis, of length 1 where they do not depend on the stage.

    Attributes:
        successors: [S, A, B] or [H, S, A, B], each outcome's next state.
        probs: Shaped like `successors`, each outcome's probability.
        rewards: [S, A, B] or [H, S, A, B], with B = 1 if the reward does not depend on the outcome.
            A reward of −inf says that the state does not offer that action.
        start: A state, or a distribution [S]; stored as a distribution.
        horizon: Stages in an episode, or None for one endless stream.
        reward_range: By default (0, 1) if the rewards lie there, and otherwise their least and greatest.
        offered: [H or 1, S, A], whether each state offers each action; None if all do. It is derived.
    """

    successors: Array
    probs: Array
    rewards: Array
    _: dataclasses.KW_ONLY
    start: Array = 0
    horizon: int | None = None
    reward_range: Any = None
    name: str | None = note()
    state_names: tuple[str, ...] | None = note()
    action_names: tuple[str, ...] | None = note()
    discount: float | None = note()  # the one that a model file suggests
    outcome_alias: Array = dataclasses.field(init=False)
    start_states: Array = dataclasses.field(init=False)
    start_alias: Array = dataclasses.field(init=False)
    offered: Array | None = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        if self.horizon is not None:
            self._set(horizon=checks.count("horizon", self.horizon))
        probs = self._staged("probs", checks.distributions("probs", self.probs))
        _, states, actions, _ = probs.shape
        check_size("the model's Q* table", self.horizon or 1, states, actions)
        self._set(probs=probs)
        successors = self._labels("successors", self.successors, states)
        rewards = self._staged("rewards", checks.reward_array("rewards", self.rewards))
        if rewards.shape[1:] not in (probs.shape[1:], (states, actions, 1)):
            raise ValueError(f"rewards has shape {np.shape(self.rewards)}, but probs has {probs.shape}")
        lacking = (np.isneginf(rewards) & ((probs > 0) | (rewards.shape[-1] == 1))).any(-1)
        lacking = lacking[:1] if len(rewards) == 1 and (lacking == lacking[0]).all() else lacking
        if np.isneginf(rewards).any():  # it stands for all of a pair's outcomes, or for none
            rewards = np.where(lacking[..., None], -np.inf, np.where(np.isneginf(rewards), 0.0, rewards))
        for stage, state in np.argwhere(lacking.all(-1))[:1]:
            when = f" at stage {stage}" if len(lacking) > 1 else ""
            raise ValueError(f"state {state} offers no action{when}: each of its rewards is -inf")
        self._set(offered=~lacking if lacking.any() else None)
        start = start_distribution(self.start, states)
        support = np.flatnonzero(start).astype(np.int32)
        self._set(successors=successors, rewards=rewards, start=start, start_states=support)
        self._set(outcome_alias=with_labels(alias_table(probs), successors))
        self._set(start_alias=alias_table(start[support]))
        self._set(reward_range=self._checked_reward_range())
        self._check_names("state_names", states)
        self._check_names("action_names", actions)
        # Solutions and the digest are cached, so the tables must not change under them.
        for table in (probs, successors, rewards, start):
            table.flags.writeable = False

    def _staged(self, name: str, table: np.ndarray) -> np.ndarray:
        if table.ndim not in (3, 4) or table.size == 0:
            raise ValueError(f"{name} must have shape [S, A, B] or [H, S, A, B], not {table.shape}")
        if table.ndim == 4 and len(table) not in (1, self.horizon):
            raise ValueError(f"{name} has {len(table)} stages, but horizon is {self.horizon}")
        return table if table.ndim == 4 else table[None]

    def _labels(self, name: str, values: Any, size: int) -> np.ndarray:
        """A table that gives each outcome a number in 0..size−1."""
        table = self._staged(name, checks.index_array(name, values, size))
        if table.shape != self.probs.shape:
            raise ValueError(f"{name} has shape {table.shape}, but probs has {self.probs.shape}")
        return table

    def _check_names(self, field: str, size: int) -> None:
        names = getattr(self, field)
        if names is not None and len(names) != size:
            raise ValueError(f"{field} must have {size} names, not {len(names)}")

    def _checked_reward_range(self) -> tuple[float, float]:
        if self.reward_range is not None:
            return check_reward_range(self.reward_range)
        return self._default_reward_range()

    def _default_reward_range(self) -> tuple[float, float]:
        rewards, possible = np.broadcast_arrays(self.rewards, (self.probs > 0) & (self.rewards > -np.inf))
        low, high = rewards.min(where=possible, initial=np.inf), rewards.max(where=possible, initial=-np.inf)
        return default_reward_range(low, high)

    def replace(self, **changes: Any) -> Self:
        """A checked copy with these fields changed. A default `reward_range` follows new tables."""
        if {"rewards", "probs"} & set(changes) and tuple(self.reward_range) == self._default_reward_range():
            changes = {"reward_range": None} | changes
        return super().replace(**changes)

    def __repr__(self) -> str:
        sizes = f"{self.num_states} states, {self.num_actions} actions"
        length = "continuing" if self.horizon is None else f"horizon {self.horizon}"
        name = f"{self.name}: " if self.name else ""
        return f"{type(self).__name__}({name}{sizes}, {length}, reward range {brief(self.reward_range)})"

    @property
    def num_states(self) -> int:
        return self.probs.shape[-3]

    @property
    def num_actions(self) -> int:
        return self.probs.shape[-2]

    @property
    def mean_rewards(self) -> Array:
        """[H or 1, S, A], with −inf where a state does not offer an action."""
        if self.rewards.shape[-1] == 1:
            return self.rewards[..., 0]
        if self.offered is None:
            return (self.probs * self.rewards).sum(-1)
        xp = jnp if checks.is_traced(self) else np
        return xp.where(
            self.offered, (self.probs * xp.where(self.offered[..., None], self.rewards, 0)).sum(-1), -np.inf
        )

    @functools.cached_property
    def digest(self) -> str:
        """A hash of all that decides the model's behaviour, and of none of its names."""
        sha = hashlib.sha256(f"{type(self).__name__} {self.horizon}".encode())
        given = [getattr(self, f.name) for f in fields(self) if f.init and "note" not in f.metadata]
        for leaf in map(np.ascontiguousarray, jax.tree.leaves(given)):
            sha.update(f"{leaf.dtype}{leaf.shape}".encode())
            sha.update(leaf.data)
        return sha.hexdigest()[:16]

    def draw_start(self, rng: Rng) -> Array:
        return read(self.start_states, draw(self.start_alias, (), rng.bits()))

    def draw_outcome(self, state: Array, action: Array, stage: Array, rng: Rng) -> tuple[Array, Any]:
        """The next state, and the outcome's index into any of the tables."""
        row = stage, state, action
        outcome, next_state = draw_labelled(self.outcome_alias, self.successors, row, rng.bits())
        return next_state, (*row, outcome)


def start_distribution(start: Any, states: int) -> np.ndarray:
    if np.ndim(start) == 0:
        return (np.arange(states) == checks.count("start", start, 0, states - 1)).astype(float)
    if np.shape(start) != (states,):
        raise ValueError(f"start must be a state or {states} probabilities, but has shape {np.shape(start)}")
    return checks.distributions("start", start)


def default_reward_range(least: float, greatest: float) -> tuple[float, float]:
    if least >= 0 and greatest <= 1:
        return 0.0, 1.0
    if least == greatest:
        least, greatest = min(least, 0), max(greatest, 0)
    return float(least), float(greatest)


def check_reward_range(reward_range: Any) -> tuple[float, float]:
    ends = checks.finite_array("reward_range", reward_range)
    if ends.shape != (2,) or ends[0] >= ends[1]:
        raise ValueError(f"reward_range must be (low, high) with low < high, not {reward_range!r}")
    return float(ends[0]), float(ends[1])
