"""`solve` and `evaluate` for models without a horizon."""

import dataclasses
from typing import Any

import numpy as np

from .. import checks
from ..models.agent_state import AgentState, LastObservation
from ..models.finite import FiniteModel
from ..models.pomdp import POMDP
from . import average, discounted, pomdp
from .arguments import (
    action_probabilities,
    check_offered,
    continuing_model,
    discount_factor,
    serving_agent_state,
)
from .centring import centred
from .interval import Interval
from .policies import LongRun, paired, paired_policy
from .process import outcomes


@dataclasses.dataclass(frozen=True)
class ValueBounds(Interval):
    """Certified bounds on a POMDP's optimal discounted value, from its start distribution."""

    @property
    def value(self) -> float:
        """The middle of the bounds, which is within half their width of the truth."""
        return (self.lower + self.upper) / 2


@dataclasses.dataclass(frozen=True)
class GainBounds(Interval):
    """Certified bounds on a POMDP's optimal gain, from its start distribution."""

    @property
    def gain(self) -> Interval:
        return Interval(self.lower, self.upper)


def solve(model: FiniteModel, discount: float | None, tolerance: float, effort: float) -> Any:
    continuing_model("a discount", model)
    tolerance, effort = (
        checks.number("tolerance", tolerance, 0),
        checks.number("effort", effort, 0, ends="(]"),
    )
    if not isinstance(model, POMDP):
        if discount is None:
            return average.all_values(model)
        return discounted.fully_observed_values(model, discount_factor(discount))
    if discount is None:
        return GainBounds(*pomdp.gain_bounds(model, effort * pomdp.SOLVE_WORK))
    return ValueBounds(
        *pomdp.value_bounds(model, discount_factor(discount), tolerance, effort * pomdp.SOLVE_WORK)
    )


def evaluate(model: FiniteModel, policy: Any, agent_state: AgentState | None, discount: float | None) -> Any:
    continuing_model("an agent state or a discount", model)
    if agent_state is not None:
        size = int(serving_agent_state(model, agent_state).num_states)
    elif isinstance(model, POMDP):
        raise ValueError("a policy cannot see a POMDP's state, so evaluate needs an agent_state")
    else:
        size = model.num_states
    probs = action_probabilities(policy, model.num_actions, (size,))
    if agent_state is None:
        check_offered(probs, outcomes(model).process.offered)
    if discount is None:
        return LongRun(model, agent_state or LastObservation(np.int32(size), size, size, None), probs)
    discount, (plain, offset) = discount_factor(discount), centred(model)
    if agent_state is None:
        process = outcomes(plain).process
    else:
        pairs = paired(plain, agent_state)
        process, probs = pairs.outcomes.process, paired_policy(plain, pairs, probs)
    values = discounted.raised(discounted.policy_values(process, probs, discount), offset, discount)
    return values if agent_state is None else values.replace(q=None, v=None)
