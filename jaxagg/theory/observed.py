"""Q* on the observed form of a model, for the many discounts of a learner's schedule."""

import numpy as np

from ..models.finite import FiniteModel
from . import discounted
from .beliefs import observed_form
from .cache import per_model
from .grain import EPS
from .process import Process, outcomes, row_max


def _process(model: FiniteModel) -> Process:
    observed = observed_form(model)
    assert observed is not None
    return observed.process


@per_model
def exact_q(model: FiniteModel, discount: float) -> np.ndarray:
    process = _process(model)
    if process is outcomes(model).process:
        return discounted.fully_observed_values(model, discount).q
    return discounted.optimal_values(process, discount).q


@per_model
def rough_q(model: FiniteModel, discounts: tuple[float, ...]) -> list[tuple[np.ndarray, float]]:
    """For each of some rising discounts, a table and a bound on the span of its difference from Q*.

    The last discount is solved. Each other gets one round of sweeps from the one after it.
    """
    process, found = _process(model), [(exact_q(model, discounts[-1]), 0.0)]
    for discount in discounts[-2::-1]:
        v = discounted.follow_greedy(process, found[-1][0], discount)
        q = process.rewards + discount * process.expect(v)
        residual = np.ptp(row_max(q) - v) + EPS * np.abs(v).max()  # huge values round the small ones away
        found.append((q, discount / (1 - discount) * residual))
    return found[::-1]
