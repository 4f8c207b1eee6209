"""Validation of users' arguments. Each check returns the cleaned value, or raises naming the argument."""

import difflib
import math
import numbers
from collections.abc import Collection
from typing import Any

import jax
import numpy as np

from .pytree import Array

# Rows typed to five decimals, or computed in float32, miss 1 by less than this.
ROW_SUM_TOLERANCE = 1e-5


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def _scalar(name: str, value: Any, kind: str) -> Any:
    if getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be {kind}, not {value!r}")
    return value


def count(name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    """A whole number in a range. Whole floats such as 1e5 are accepted."""
    value = _scalar(name, value, "a whole number")
    if not math.isfinite(value) or value != int(value):
        raise ValueError(f"{name} must be a whole number, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {int(value)}")
    if value > most:
        raise ValueError(f"{name} must be at most {int(most):,}, not {int(value):,}")
    return int(value)


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf, ends: str = "[]") -> Array:
    """A finite float in an interval, whose `ends` are "[]", "[)", "(]" or "()". Tracers pass unchecked."""
    if is_traced(value):
        return value
    value = float(_scalar(name, value, "a number"))
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}")
    if not low <= value <= high or (ends[0] == "(" and value == low) or (ends[1] == ")" and value == high):
        right = ")" if high == math.inf else ends[1]
        raise ValueError(f"{name} must lie in {ends[0]}{low:g}, {high:g}{right}, not {value:g}")
    return value


def flag(name: str, value: Any) -> bool:
    """True or False, of Python or NumPy. Nothing else is taken for either, since "False" would be true."""
    if getattr(value, "shape", None) == () and getattr(value, "dtype", None) == np.bool_:
        return bool(value)
    if not isinstance(value, bool):
        kind = "the text " if isinstance(value, str) else ""
        raise TypeError(f"{name} must be True or False, not {kind}{value!r}")
    return value


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """One of `options`. A misspelling gets the nearest."""
    if isinstance(value, str) and value in options:
        return value
    nearest = difflib.get_close_matches(str(value).lower(), options, n=1)
    hint = f". Did you mean {nearest[0]!r}?" if nearest else ""
    raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}{hint}")


def refuse_entries(name: str, values: np.ndarray, bad: np.ndarray, rule: str) -> None:
    """Raises for the first entry of `values` where `bad` holds."""
    if bad.any():
        index = np.unravel_index(bad.argmax(), bad.shape)
        raise ValueError(f"{entry(name, index)} is {values[index]:.10g}, but {rule}")


def entry(name: str, index: tuple[Any, ...]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name


def _real_array(name: str, values: Any) -> np.ndarray:
    try:
        return np.asarray(values).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of real numbers ({error})") from None


def finite_array(name: str, values: Any) -> np.ndarray:
    """A float64 copy with no NaN or infinity."""
    array = _real_array(name, values)
    refuse_entries(name, array, ~np.isfinite(array), "every entry must be finite")
    return array


def reward_array(name: str, values: Any) -> np.ndarray:
    """A float64 copy whose entries are finite, or −inf for an action that is not offered."""
    array = _real_array(name, values)
    refuse_entries(name, array, ~(array < np.inf), "every entry must be finite, or -inf for a missing action")
    return array


def index_array(name: str, values: Any, size: int) -> np.ndarray:
    """An int32 copy whose entries lie in 0..size−1."""
    array = finite_array(name, values)
    refuse_entries(name, array, array != np.floor(array), "every entry must be a whole number")
    refuse_entries(name, array, (array < 0) | (array >= size), f"every entry must lie in 0..{size - 1}")
    return array.astype(np.int32)


def distributions(name: str, values: Any) -> np.ndarray:
    """Probabilities over the last axis, with rounding in their sums removed."""
    array = finite_array(name, values)
    refuse_entries(name, array, array < 0, "probabilities cannot be negative")
    sums = array.sum(-1)
    bad = np.abs(sums - 1) > ROW_SUM_TOLERANCE
    if bad.any():
        index = np.unravel_index(bad.argmax(), bad.shape)
        raise ValueError(f"{entry(name, index)} sums to {sums[index]:.8g}, but must sum to 1")
    # Dividing rows that are already right would move their last bits at every rebuild of a model.
    return array / np.where(np.abs(sums - 1) > 1e-13, sums, 1)[..., None]
