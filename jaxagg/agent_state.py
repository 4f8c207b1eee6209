"""Builders of agent states: what a continuing learner remembers of its history.

Agent states from one builder differ only in traced values, so a sweep over memory length or distortion
compiles once.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import checks, theory
from .models.agent_state import (
    AgentState,
    CustomerPresent,
    FunctionAgentState,
    LastObservation,
    Partition,
    TableAgentState,
    Window,
)
from .models.environment import Environment
from .models.finite import MAX_ENTRIES
from .models.mdp import MDP
from .models.pomdp import POMDP
from .pytree import Array

__all__ = [
    "by_value",
    "customer_present",
    "from_function",
    "from_partition",
    "from_table",
    "last_observation",
    "window",
]


def last_observation(env: Environment) -> AgentState:
    """The latest observation, which for an MDP is its state.

    A POMDP has one more agent state, numbered `env.num_observations`, for when nothing has been seen yet.
    """
    observations = _count_observations("last_observation", env)
    return LastObservation(*_size(observations + isinstance(env, POMDP)), observations, None)


def window(env: Environment, length: int, actions: bool = False) -> AgentState:
    """The latest `length` observations, or as many as have been seen.

    With B symbols there are 1 + B + … + B^length agent states. State 0 is the empty window, and a window
    that is not yet full moves from s to sB + symbol + 1.

    Args:
        env: An environment with integer observations.
        length: Observations to keep. 0 gives one agent state.
        actions: Keep the action before each observation too, so a symbol is action × observations +
            observation. An observation made before the first action counts as following action 0.
    """
    observations = _count_observations("window", env)
    length = checks.count("length", length, 0, MAX_ENTRIES)
    if not isinstance(actions, bool | np.bool_):
        raise TypeError(f"actions must be True or False, not {actions!r}")
    symbols = observations * env.num_actions if actions else observations
    if length * math.log(symbols) > math.log(MAX_ENTRIES):
        raise ValueError(
            f"a window of length {length} over {symbols:,} symbols would have more than {symbols:,}^{length} "
            f"agent states; the limit is {MAX_ENTRIES:,}"
        )
    first_full = (symbols**length - 1) // (symbols - 1) if symbols > 1 else length
    return Window(
        *_size(first_full + symbols**length),
        observations,
        env.num_actions,
        length=np.int32(length),
        symbols=np.int32(symbols),
        action_stride=np.int32(observations if actions else 0),
        first_full=np.int32(first_full),
        tails=np.int32(symbols ** max(length - 1, 0)),
    )


def customer_present() -> AgentState:
    """The agent state of `ja.envs.service_rate`: 1 if a customer is present, and at first 0."""
    return CustomerPresent(*_size(2), observations=4, actions=2)


def from_partition(mdp: MDP, cells: Any) -> AgentState:
    """The cell of the MDP's current state.

    Args:
        mdp: An MDP, or another environment whose integer observation is its state.
        cells: [S], a label for each state. Labels are renumbered from 0, in order and without gaps.
    """
    states = _count_observations("from_partition", mdp)
    if isinstance(mdp, POMDP):
        raise TypeError("from_partition needs an MDP, since a POMDP hides its state. Use from_table")
    labels = checks.index_array("cells", cells, np.iinfo(np.int32).max)
    if labels.shape != (states,):
        raise ValueError(
            f"cells must have one entry for each of the {states} states, not shape {labels.shape}"
        )
    used, renumbered = np.unique(labels, return_inverse=True)
    return Partition(*_size(len(used)), states, None, renumbered.astype(np.int32))


def from_table(table: Any, start: int = 0) -> AgentState:
    """Any finite memory, given as s' = table[s, a, o].

    Args:
        table: [agent states, actions, observations]
        start: The first agent state.
    """
    table = checks.finite_array("table", table)
    if table.ndim != 3 or table.size == 0:
        raise ValueError(f"table must have shape [agent states, actions, observations], not {table.shape}")
    states, actions, observations = table.shape
    first = np.int32(checks.count("start", start, 0, states - 1))
    return TableAgentState(
        *_size(states), observations, actions, checks.index_array("table", table, states), first
    )


def from_function(
    advance: Callable[[Array, Array, Array], Array],
    num_states: int,
    start: int | Callable[[Array], Array] = 0,
) -> AgentState:
    """Any finite memory, given as a pure JAX function of one lane.

    Where observations are integers, a run first tries `advance` on every input (on 2²⁰ of them, if there are
    more) and refuses a result out of range. One that appears during the run stops it.

    Args:
        advance: (agent state, action, observation) -> the next agent state, in 0..num_states−1. To sweep a
            parameter of it in one compilation, bind the parameter with `jax.tree_util.Partial`.
        num_states: How many agent states there are.
        start: The first agent state, or a function from the first observation to it.
    """
    if not callable(advance):
        raise TypeError(f"advance must be a function of (agent state, action, observation), not {advance!r}")
    size, capacity = _size(num_states)
    first = start if callable(start) else np.int32(checks.count("start", start, 0, capacity - 1))
    return FunctionAgentState(size, capacity, advance, first)


def by_value(mdp: MDP, *, distortion: float, discount: float | Sequence[float]) -> AgentState:
    """A small partition of an MDP's states whose Q-distortion is at most `distortion`.

    States share a cell only if their Q*_γ differ by at most `distortion` for every action that both offer.
    Finding the fewest such cells is NP-hard, so the cover is greedy. Unreachable states go in cell 0.

    Args:
        mdp: A continuing MDP.
        distortion: The largest Δ allowed, in the model's units.
        discount: γ, or several at which Δ must hold at once, such as those of a restart schedule.
    """
    width = checks.number("distortion", distortion, 0)
    return from_partition(mdp, theory.cells_within(mdp, width, discount))


def _size(num_states: int) -> tuple[np.int32, int]:
    """`num_states` and `capacity`."""
    size = checks.count("num_states", num_states, 1, MAX_ENTRIES)
    return np.int32(size), size


def _count_observations(caller: str, env: Environment) -> int:
    if not isinstance(env, Environment):
        raise TypeError(f"{caller} needs an environment as its first argument, not {type(env).__name__}")
    if env.num_observations is None:
        raise ValueError(
            f"{caller} needs integer observations, but env.num_observations is None. Use from_function"
        )
    return int(env.num_observations)
