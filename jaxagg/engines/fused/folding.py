"""What is known of a scalar before the kernel runs: its value, a simpler equal, or a bound."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .code import Scalar

_INTEGER_OPS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": lambda a, b: (a - np.fmod(a, b)) // b,
    "rem": np.fmod,
    "min": min,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "eq": operator.eq,
    "lt": operator.lt,
    "le": operator.le,
    "cast": lambda a: a,
}
_COMMUTING = ("add", "mul", "and", "or", "xor")


def simplified(op: str, dtype: np.dtype, args: tuple[Scalar, ...]) -> Scalar | None:
    """An existing or constant scalar that equals this operation. Arithmetic on floats is left alone."""
    if op == "select":
        test, yes, no = args
        return (yes if test.detail else no) if test.is_constant else yes if yes is no else None
    if op not in _INTEGER_OPS or args[0].kind == "f":
        return None
    if all(x.is_constant for x in args):
        with np.errstate(over="ignore"):
            value = _INTEGER_OPS[op](*(x.detail for x in args))
        return args[0].kernel.constant(value.astype(dtype), dtype)
    if op == "cast":
        (x,) = args
        undoes = x.op == "cast" and x.args[0].dtype == dtype and dtype.kind != "f"
        return x.args[0] if undoes and x.dtype.itemsize >= dtype.itemsize else None
    x, other = args[::-1] if op in _COMMUTING and args[0].is_constant else args
    return _with_constant(op, x, other.detail) if other.is_constant else None


def _with_constant(op: str, x: Scalar, number: Any) -> Scalar | None:
    is_zero, is_full = number == 0, ~number == 0
    if (
        (is_zero and op in ("add", "sub", "or", "xor", "shl", "shr"))
        or (number == 1 and op in ("mul", "div"))
        or (is_full and op == "and")
        or (op == "min" and x.most <= number)
    ):
        return x
    if (is_zero and op in ("mul", "and")) or (is_full and op == "or"):
        return x.like(number)
    if op == "lt" and is_zero and (x.kind == "u" or x.most < math.inf):
        return x.kernel.constant(False, bool)
    if op in ("lt", "le") and _INTEGER_OPS[op](x.most, int(number)):
        return x.kernel.true
    return None


def greatest(op: str, dtype: np.dtype, args: tuple[Scalar, ...], detail: Any) -> float:
    """`Scalar.most` of an operation: infinite if it might be negative or wrap round."""
    if dtype.kind not in "iu":
        return math.inf
    most, mosts = math.inf, [x.most for x in args]
    if op == "constant" and detail >= 0:
        most = int(detail)
    elif op == "cast":
        most = mosts[0]
    elif op == "add":
        most = sum(mosts)
    elif op == "mul" and max(mosts) < math.inf:
        most = math.prod(mosts)
    elif op == "select":
        most = max(mosts[1:])
    elif op in ("and", "min"):  # `min` is for unsigned integers
        most = min(mosts)
    elif op == "shr" and dtype.kind == "u" and args[1].is_constant:
        most = int(min(mosts[0], np.iinfo(dtype).max)) >> int(args[1].detail)
    return most if most <= np.iinfo(dtype).max else math.inf


def linear(x: Scalar) -> tuple[dict[Scalar, int], int]:
    """An index as a sum of scalars times factors, and a constant. No part is negative, or wraps round."""
    if x.is_constant:
        return {}, int(x.detail)
    if x.most < math.inf and x.op == "cast":
        return linear(x.args[0])
    if x.most < math.inf and x.op in ("add", "mul") and any(arg.is_constant for arg in x.args):
        inner, number = sorted(x.args, key=lambda arg: arg.is_constant)
        (terms, start), k = linear(inner), int(number.detail)
        return (terms, start + k) if x.op == "add" else ({y: n * k for y, n in terms.items()}, start * k)
    return {x.to(np.uint32): 1}, 0
