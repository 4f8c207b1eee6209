"""Checks of the arguments that the solvers share."""

from typing import Any

import numpy as np

from .. import checks
from ..models.agent_state import AgentState
from ..models.finite import FiniteModel
from ..models.mdp import MDP


def finite_model(caller: str, env: Any) -> FiniteModel:
    if not isinstance(env, FiniteModel):
        raise TypeError(f"{caller} needs an MDP or a POMDP, whose tables it reads, not {type(env).__name__}")
    if checks.is_traced(env):
        raise TypeError(f"{caller} runs on the host, so call it outside jit and vmap")
    return env


def action_probabilities(policy: Any, actions: int, *shapes: tuple[int, ...]) -> np.ndarray:
    """A policy as probabilities. Integers are actions, laid out as one of `shapes`; floats add an axis."""
    array = np.asarray(policy)
    is_random = array.dtype.kind == "f"
    if is_random and array.shape in [(*shape, actions) for shape in shapes]:
        return checks.distributions("policy", array)
    if not is_random and array.shape in shapes:
        return (checks.index_array("policy", array, actions)[..., None] == np.arange(actions)).astype(float)
    chosen, drawn = (" or ".join(str([*shape, *axis]) for shape in shapes) for axis in ((), (actions,)))
    raise ValueError(
        f"policy must hold integer actions of shape {chosen}, or float probabilities of shape {drawn}, "
        f"but is {array.dtype}{list(array.shape)}"
    )


def check_offered(probs: np.ndarray, offered: np.ndarray, states: np.ndarray | None = None) -> None:
    """Refuses a policy that may take a missing action. Both tables are [S, A], or [H or 1, S, A].

    Args:
        states: The model's state for each row, if that is not the row's number.
    """
    for *stage, row, action in np.argwhere((probs > 0) & ~offered)[:1]:
        when = f" at stage {stage[0]}" if stage else ""
        raise ValueError(
            f"policy takes action {action} in state {row if states is None else states[row]}{when}, "
            "but that state does not offer it: its reward is -inf"
        )


def continuing_model(caller: str, env: Any) -> FiniteModel:
    model = finite_model(caller, env)
    if model.horizon is not None:
        raise ValueError(f"{caller} needs a continuing model, but env has horizon {model.horizon}")
    return model


def continuing_mdp(caller: str, env: Any) -> FiniteModel:
    if not isinstance(env, MDP):
        raise TypeError(f"{caller} needs an MDP, not {type(env).__name__}")
    return continuing_model(caller, env)


def discount_factor(discount: Any) -> float:
    return checks.number("discount", discount, 0, 1, "[)")


def discount_factors(discounts: Any) -> tuple[float, ...]:
    """One discount or several, in order and without repeats."""
    if np.size(discounts) == 0:
        raise ValueError("at least one discount is needed")
    return tuple(sorted(set(map(discount_factor, np.ravel(discounts)))))


def serving_agent_state(model: FiniteModel, agent_state: Any) -> AgentState:
    if not isinstance(agent_state, AgentState):
        raise TypeError(f"agent_state must come from ja.agent_state, not be a {type(agent_state).__name__}")
    agent_state.check(model)
    return agent_state
