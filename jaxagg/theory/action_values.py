"""Bounds on a POMDP's Q* at any belief. They do not depend on the agent state, so a sweep shares them."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..models.finite import FiniteModel
from . import discounted
from .cache import per_model
from .controllers import Plans
from .interpolation import interpolate
from .pomdp import Search

_BATCH_ENTRIES = 2**20
_ROUNDS = 3


class ActionValueBounds(NamedTuple):
    """Bounds on Q* at one discount.

    Attributes:
        ceilings: [points, A], at or above Q* at the points of a belief graph.
        floors: For each action, vectors [K, S] that lie below its Q* at every belief.
    """

    ceilings: np.ndarray
    floors: list[np.ndarray]

    def below(self, vertices: sparse.csr_array, cells: np.ndarray) -> np.ndarray:
        """[cells, A], at or below Q* all over each cell's hull, from the one vector that serves it best."""
        begins, columns = np.flatnonzero(np.diff(cells, prepend=-1)), []
        batch = max(1, _BATCH_ENTRIES // len(cells))
        for vectors in self.floors:
            scores = (vertices @ vectors[first : first + batch].T for first in range(0, len(vectors), batch))
            least = (
                part if len(begins) == len(cells) else np.minimum.reduceat(part, begins) for part in scores
            )
            columns.append(np.max([part.max(1) for part in least], axis=0))
        return np.column_stack(columns)


@per_model
def shared_search(model: FiniteModel, discount: float, work: float) -> Search:
    search = Search(model, discount, work, everywhere=True)
    search.refine(1e-6 * search.stake)
    return search


def mixtures(search: Search, beliefs: sparse.csr_array) -> sparse.csr_array:
    """Weights on the search's points. They bound Q* from above for every action and discount."""
    return interpolate(beliefs, search.graph.beliefs, search.upper, search.graph.is_uneven)[0]


@per_model
def action_value_bounds(model: FiniteModel, discount: float, search: Search) -> ActionValueBounds:
    """Bounds at one discount, on the points that `search` chose at its own."""
    plans, ceilings = search.plans, search.ceilings
    if discount != search.discount:
        exact = discounted.optimal_values(search.process, discount, search.policy).q
        ceilings = search.graph.told_later(exact, discount)[0]
        plans = Plans(search.graph, discount, plans.most, plans.controller())
        if plans.work <= search.budget / 10:
            for _ in range(_ROUNDS):
                plans.improve(search.ranking)
            plans.close(search.ranking)
    return ActionValueBounds(ceilings, plans.by_first_action(search.ranking))
