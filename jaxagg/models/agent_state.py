"""The agent-state type: all that a continuing learner remembers of the history."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..checks import is_traced
from ..on_host import on_cpu
from ..pytree import Array, Pytree, padded, static
from ..tables import read
from .environment import Environment
from .finite import FiniteModel
from .pomdp import POMDP

# Calls on the host are cut into batches of one size, so that a user's function compiles once.
_BATCH = 4096
_MOST_CHECKED = 2**20


class AgentState(Pytree):
    """A finite memory, s' = f(s, a, o). Build one with `ja.agent_state`.

    Attributes:
        num_states: Agent states are 0..num_states−1.
        capacity: Height of a learner's tables: `num_states`, or the largest in a sweep. Never use it as S.
    """

    num_states: Array
    capacity: int = static(merge=max)

    def start(self, observation: Array) -> Array:
        """s₀, as an int32, given the observation from the environment's `reset`."""
        raise NotImplementedError

    def advance(self, state: Array, action: Array, observation: Array) -> Array:
        """f(s, a, o), as an int32."""
        raise NotImplementedError

    def check(self, env: Environment) -> None:
        """Raises if this agent state cannot serve `env`."""

    def start_many(self, observations: np.ndarray) -> np.ndarray:
        """`start` for each entry of a NumPy vector, on the host."""
        return _in_batches(type(self).start, self, observations)

    def advance_many(self, states: np.ndarray, actions: np.ndarray, observations: np.ndarray) -> np.ndarray:
        """`advance` for each entry of three NumPy vectors, on the host."""
        return _in_batches(type(self).advance, self, states, actions, observations)


def _in_batches(method: Callable[..., Array], agent_state: AgentState, *columns: np.ndarray) -> np.ndarray:
    size = len(columns[0])
    batches = (np.resize(column.astype(np.int32), (-(-size // _BATCH), _BATCH)) for column in columns)
    with on_cpu(), jax.ensure_compile_time_eval():
        # Compiled afresh each time, because a user's function may read a global that has changed.
        compiled = jax.jit(jax.vmap(functools.partial(method, agent_state)))
        results = [compiled(*batch) for batch in zip(*batches, strict=True)]
    return np.concatenate(results)[:size]


def _namespace(*values: Any) -> Any:
    return jnp if is_traced(values) else np


class _Builtin(AgentState):
    """An agent state whose methods also take NumPy vectors, so that theory compiles nothing.

    Attributes:
        observations: How many the environment must have.
        actions: How many the environment must have, or None if any number will do.
    """

    observations: int = dataclasses.field(repr=False)
    actions: int | None = dataclasses.field(repr=False)

    def start_many(self, observations: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self.start(observations), observations.shape)

    def advance_many(self, states: np.ndarray, actions: np.ndarray, observations: np.ndarray) -> np.ndarray:
        return self.advance(states, actions, observations)

    def check(self, env: Environment) -> None:
        sizes = (
            ("observations", self.observations, env.num_observations),
            ("actions", self.actions, env.num_actions),
        )
        for what, expected, found in sizes:
            if expected not in (None, found):
                has = f"has {found}" if found else "does not number its observations"
                raise ValueError(
                    f"agent_state was built for an environment with {expected} {what}, but env {has}"
                )


class LastObservation(_Builtin):
    """s' = o"""

    def start(self, observation: Array) -> Array:
        return _namespace(observation).asarray(observation, np.int32)

    def advance(self, state: Array, action: Array, observation: Array) -> Array:
        return self.start(observation)

    def check(self, env: Environment) -> None:
        super().check(env)
        if isinstance(env, POMDP) and not is_traced(self) and np.any(self.num_states <= self.observations):
            raise ValueError(_NO_BLANK)


class Partition(_Builtin):
    """s' = cells[o]

    Attributes:
        cells: [S], the agent state of each of the environment's states.
    """

    cells: Array

    def start(self, observation: Array) -> Array:
        return read(self.cells, observation) if is_traced((self, observation)) else self.cells[observation]

    def advance(self, state: Array, action: Array, observation: Array) -> Array:
        return self.start(observation)

    def check(self, env: Environment) -> None:
        super().check(env)
        if isinstance(env, POMDP):
            raise ValueError(_NO_BLANK)


_NO_BLANK = "agent_state was built for an environment that shows its state, but env is a POMDP"


class Window(_Builtin):
    """The latest symbols. Shorter strings come first, and the oldest symbol is the most significant digit.

    Attributes:
        length: Symbols in a full window.
        symbols: How many there are. A symbol is action × `action_stride` + observation.
        action_stride: `observations`, or 0 if actions are forgotten.
        first_full: The first agent state whose window is full.
        tails: How many strings there are of `length` − 1 symbols.
    """

    length: Array
    symbols: Array
    action_stride: Array = dataclasses.field(repr=False)
    first_full: Array = dataclasses.field(repr=False)
    tails: Array = dataclasses.field(repr=False)

    def start(self, observation: Array) -> Array:
        is_empty = (observation == self.observations) | (self.length == 0)
        return _namespace(self, observation).where(is_empty, 0, observation + 1).astype(np.int32)

    def advance(self, state: Array, action: Array, observation: Array) -> Array:
        xp = _namespace(self, state, action, observation)
        is_full = state >= self.first_full
        kept = xp.where(is_full, xp.fmod(state - self.first_full, self.tails), state)
        symbol = action * self.action_stride + observation
        state = xp.where(is_full, self.first_full, 1) + kept * self.symbols + symbol
        return xp.where(self.length == 0, 0, state).astype(np.int32)


class CustomerPresent(_Builtin):
    """Whether the service station has a customer. Its observation is 2 × arrival + departure."""

    def start(self, observation: Array) -> Array:
        return np.int32(0)

    def advance(self, state: Array, action: Array, observation: Array) -> Array:
        return (
            _namespace(state, observation).where(observation == 0, state, observation >> 1).astype(np.int32)
        )


class TableAgentState(_Builtin):
    """s' = table[s, a, o]"""

    table: Array = padded()
    first: Array

    def start(self, observation: Array) -> Array:
        return self.first

    def advance(self, state: Array, action: Array, observation: Array) -> Array:
        index = state, action, observation
        return read(self.table, *index) if is_traced((self, index)) else self.table[index]


class FunctionAgentState(AgentState):
    """s' = function(s, a, o), and s₀ = first or first(o)."""

    function: Callable[[Array, Array, Array], Array]
    first: Any

    def start(self, observation: Array) -> Array:
        return self._in_range("start", self._first(observation))

    def advance(self, state: Array, action: Array, observation: Array) -> Array:
        return self._in_range("advance", self._next(state, action, observation))

    # The solvers index with these, and a stray state would pass for another pair's.
    def start_many(self, observations: np.ndarray) -> np.ndarray:
        return self._checked("start", FunctionAgentState._first, (observations,))

    def advance_many(self, states: np.ndarray, actions: np.ndarray, observations: np.ndarray) -> np.ndarray:
        return self._checked("advance", FunctionAgentState._next, (states, actions, observations))

    def _first(self, observation: Array) -> Array:
        return self.first(observation) if callable(self.first) else self.first

    def _next(self, state: Array, action: Array, observation: Array) -> Array:
        return self.function(state, action, observation)

    def _in_range(self, name: str, state: Array) -> Array:
        state = jnp.asarray(state)
        if state.shape or state.dtype.kind not in "iub":
            raise TypeError(f"{name} must return one integer, not {state.dtype}{list(state.shape)}")
        # `check` cannot try every observation, so a stray state stays stray for the run's guard to find.
        return jnp.where((state >= 0) & (state < self.num_states), state.astype(jnp.int32), -1)

    def check(self, env: Environment) -> None:
        if env.num_observations is None or is_traced(self):
            return
        sizes = int(self.num_states), env.num_actions, env.num_observations
        self.advance_many(*_inputs(sizes))
        if isinstance(env, FiniteModel) and not is_traced(env):
            seen = np.array([env.num_observations]) if isinstance(env, POMDP) else np.flatnonzero(env.start)
            self.start_many(seen)

    def _checked(self, name: str, method: Callable[..., Array], inputs: tuple[np.ndarray, ...]) -> np.ndarray:
        states = _in_batches(method, self, *inputs)
        self._in_range(name, states[0])
        bad = (states < 0) | (states >= self.num_states)
        if bad.any():
            call = f"{name}({', '.join(str(column[bad.argmax()]) for column in inputs)})"
            raise ValueError(
                f"{call} is {states[bad.argmax()]}, but agent states lie in 0..{self.num_states - 1}"
            )
        return states.astype(np.int32)


def _inputs(sizes: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """Every index into an array of this shape, or a fixed sample where there are too many."""
    if np.prod(sizes, dtype=float) <= _MOST_CHECKED:
        return tuple(np.indices(sizes).reshape(len(sizes), -1))
    random = np.random.default_rng(0)
    return tuple(random.integers(size, size=_MOST_CHECKED) for size in sizes)
