"""The grain of a model's rewards: the smallest difference between them that a solver must not lose.

A tolerance that followed the largest reward would let one penalty hide all the others. The grain scales
with the rewards, but neither a penalty nor a constant added to them all makes it larger.
"""

from typing import Any

import numpy as np

from ..pytree import Array

EPS = float(np.finfo(float).eps)
# Rewards of up to this many grains are all of one size, and one tolerance serves for them.
EVEN = 1e3


def grain(rewards: Array, xp: Any = np) -> Array:
    """The least gap between two rewards that is more than rounding, or their size if there is no gap."""
    flat = xp.ravel(rewards)
    ordered = xp.sort(xp.where(flat > -np.inf, flat, flat.max()))
    halves = xp.diff(ordered / 2)  # a whole gap could overflow
    is_real = halves > 2 * EPS * abs(ordered[1:])
    return xp.where(is_real.any(), 2 * xp.min(halves, where=is_real, initial=1e300), abs(ordered[0]))


def common_offset(rewards: np.ndarray) -> float:
    """A large constant that has been added to rewards, or 0 if there is none.

    It is the reward nearest to 0, so subtracting it costs no other reward its digits.
    """
    finite = rewards[rewards > -np.inf]
    least = finite[np.abs(finite).argmin()]
    distances = np.abs(finite - least)
    # Rewards that are far larger still are penalties or prizes, and say nothing about the constant.
    spread = distances[distances < 100 * abs(least)].max(initial=0)
    return float(least) if 4 * EPS * abs(least) < spread < abs(least) / EVEN else 0.0
