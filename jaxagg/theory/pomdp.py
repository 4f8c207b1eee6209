"""Certified bounds on a POMDP's optimal values, tightened where the optimistic policy spends its time.

Effort is a count of arithmetic, so the same model always gets the same bounds.
"""

import contextlib
from typing import Any

import numpy as np

from ..models.finite import FiniteModel
from ..models.pomdp import POMDP
from . import discounted
from .arguments import continuing_model
from .average import optimal_gain, reachable_values
from .belief_graph import BeliefGraph
from .beliefs import belief_filter, observed_form
from .cache import per_model
from .centring import centred
from .controllers import Plans
from .grain import EPS, EVEN
from .interval import Interval
from .linear import ConvergenceError, frugally
from .process import Process, outcomes, row_max

SOLVE_WORK = 5e9
_RUN_WORK = 3e8
_GAIN_DISCOUNT = 1 - 1e-5
_FIRST_POINTS = 48
_CONTROLLER_ENTRIES = 2e6


class Search:
    """A belief graph and plans at one discount, which `refine` brings together.

    Attributes:
        process: The graph's MDP.
        policy: Its optimal policy.
        ceilings: [points, A], at or above Q*.
        upper: [points], at or above V*.
        gain_ceiling: At or above λ*.
        ranking: The points, most visited first.
        stake: The range of the rewards, but no more than a thousand grains, since it sets tolerances.
    """

    def __init__(self, model: FiniteModel, discount: float, work: float, everywhere: bool = False) -> None:
        """With `everywhere`, all beliefs near the start matter, not only those that good policies meet."""
        self.discount, self.budget, self.graph = discount, work, BeliefGraph(belief_filter(model))
        self._grow_breadth_first()
        hidden, self.policy = self.graph.bayes.model, np.zeros(0, int)
        self.stake = min(hidden.process.span or np.inf, EVEN * hidden.process.grain)
        self.origins = np.eye(1, len(self.graph.points), self.graph.start)[0]
        if everywhere:
            self.origins = (self.origins + 1 / len(self.origins)) / 2
        entries = min(_CONTROLLER_ENTRIES, work / 2000) * hidden.num_actions / len(hidden.rows)
        self.plans = Plans(self.graph, discount, max(hidden.num_actions, int(entries)))
        self._solve()
        self._fresh = np.arange(len(self.graph.seen))

    def _grow_breadth_first(self) -> None:
        graph, level = self.graph, np.array([self.graph.start])
        goal = len(graph.points) + _FIRST_POINTS
        while len(level) and len(graph.points) < goal and graph.work < self.budget / 4:
            level = np.unique(graph.targets[np.isin(graph.rows // graph.bayes.model.num_actions, level)])
            fresh = level[~graph.is_point[level]][: goal - len(graph.points)]
            level = len(graph.points) + np.arange(len(fresh))
            if len(fresh):
                graph.promote(fresh)

    def refine(self, absolute: float, relative: float = 0.0) -> Interval:
        """Bounds on the value at the origins, once they are this close or the budget is spent."""
        lower, upper = -np.inf, np.inf
        while True:
            self._tighten()
            first = self.graph.beliefs[: len(self.origins)]
            lower = max(lower, self.origins @ self.plans.best(first)[1])
            upper = min(upper, self.origins @ self.upper[: len(self.origins)])
            is_close = upper - lower <= max(absolute, relative * min(abs(lower), abs(upper)))
            if is_close or self.graph.work + self.plans.work > self.budget:
                size = self.stake / (1 - self.discount) + max(abs(lower), abs(upper))
                return Interval.between(lower, upper, size)
            self._grow()

    def _tighten(self) -> None:
        self.graph.remix(self._fresh, self.upper)
        self._solve()
        for _ in range(2):
            self.plans.improve(self.ranking)
        self.plans.close(self.ranking)

    def _solve(self) -> None:
        self.process = process = self.graph.process()
        guess = process.rewards.argmax(1)
        guess[: len(self.policy)] = self.policy
        exact = discounted.optimal_values(process, self.discount, guess).q
        self.ceilings, self.gain_ceiling = self.graph.told_later(exact, self.discount)
        self.upper, self.policy = row_max(self.ceilings), exact.argmax(1)
        origins = np.pad(self.origins, (0, process.num_states - len(self.origins)))
        self._visits = process.visits(self.ceilings.argmax(1), origins, min(self.discount, 0.99))
        self.ranking = np.argsort(-np.where(origins == origins.max(), np.inf, self._visits), kind="stable")
        self.graph.work += (100 + 1000 / process.num_actions) * process.transitions.nnz + 5e6

    def _grow(self) -> None:
        """Makes points of the beliefs whose mixing costs the most, and marks the next worst to remix."""
        graph = self.graph
        greedy = np.arange(len(graph.points)) * graph.bayes.model.num_actions + self.ceilings.argmax(1)
        flow = self._visits @ graph.edges()[greedy] * ~graph.is_point
        met = np.flatnonzero(flow)
        weights, own = graph.weights[met], self.plans.best(graph.seen.matrix[met])[1]
        # What the plans would gain from being told the point, and a step's share of all that is unknown.
        told = weights @ self.plans.best(graph.beliefs)[1] - own
        loss = flow[met] * (told + (1 - self.discount) * (weights @ self.upper - own))
        worst = met[np.argsort(-loss, kind="stable")]
        count = 8 + (len(graph.points) - graph.bayes.model.num_states) // 6
        fresh = graph.promote(worst[:count]) if len(worst) else worst
        self._fresh = np.r_[fresh, worst[count : count + max(len(fresh), 16 * count)]]


@per_model
def value_bounds(model: FiniteModel, discount: float, tolerance: float, work: float) -> Interval:
    plain, offset = centred(model)
    if offset:
        return value_bounds(plain, discount, tolerance, work).raised(offset / (1 - discount))
    if (observed := observed_form(model)) is not None:
        value = discounted.optimal_values(observed.process, discount).value
        return Interval(value, value)
    rounding = 1e-10 * outcomes(model).process.unit / (1 - discount)
    return Search(model, discount, work).refine(rounding, tolerance)


@per_model
def gain_bounds(model: FiniteModel, work: float) -> Interval:
    plain, offset = centred(model)
    if offset:
        return gain_bounds(plain, work).raised(offset)
    if (observed := observed_form(model)) is not None:
        gain = optimal_gain(observed.process).gain
        return Interval(gain, gain)
    rewards = outcomes(model).process.rewards
    search = Search(model, _GAIN_DISCOUNT, work)
    search.refine(1e-8 * search.stake / (1 - _GAIN_DISCOUNT))
    lower, upper = rewards.min(0).max(), min(rewards.max(), search.gain_ceiling)
    # A side that cannot be solved keeps its crude bound, which is just as certain.
    with contextlib.suppress(ConvergenceError), frugally():
        lower = max(lower, search.plans.gain())
    with contextlib.suppress(ConvergenceError), frugally():
        upper = min(upper, reachable_values(model).gain)
        upper = min(upper, optimal_gain(search.process.within(search.process.reachable)).gain)
    return Interval.between(lower, upper, search.stake + max(abs(lower), abs(upper)))


def gain_interval(env: Any) -> Interval:
    """Certified bounds on λ*, the best long-run reward a step from the start distribution.

    They are equal for an MDP, and for a POMDP in which few beliefs can occur. Where `solve` would raise
    because the model mixes too slowly for float64, they are the crude bounds that one step's rewards give.
    """
    return _gain_interval(continuing_model("gain_interval", env))


@per_model
def _gain_interval(model: FiniteModel) -> Interval:
    try:
        if isinstance(model, POMDP):
            with contextlib.nullcontext() if observed_form(model) else frugally():
                return gain_bounds(model, _RUN_WORK)
        gain = reachable_values(model).gain
    except ConvergenceError:
        return _crude_gain(outcomes(model).process, is_observed=not isinstance(model, POMDP))
    return Interval(gain, gain)


def _crude_gain(process: Process, is_observed: bool) -> Interval:
    """From one step's rewards. The lower bound is what a greedy or a constant policy is sure to earn."""
    rewards = process.rewards
    return Interval(row_max(rewards).min() if is_observed else rewards.min(0).max(), rewards.max())


def is_tight(model: FiniteModel, gain: Interval) -> bool:
    """Whether bounds on λ* are close enough for their middle to serve as the comparator of regret.

    They must lie within 10⁻⁵ of the range of the mean rewards near λ*. Those that are over a thousand times
    further from it than the nearest do not count, or one penalty would make any bounds pass.
    """
    if gain.is_exact:
        return True
    process, middle = outcomes(model).process, (gain.lower + gain.upper) / 2
    offsets = process.rewards - middle
    near = offsets[np.abs(offsets) <= EVEN * np.abs(offsets).min()]
    rounding = 1e-10 * process.unit + 2 * EPS * abs(middle)
    return bool(gain.width <= 1e-5 * np.ptp(np.r_[near, 0]) + rounding)
