"""JAX's elementwise primitives on scalars, with XLA's results at the edges: NaN, zero, overflow."""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from . import elementary
from .code import F64, U32, Scalar, apply, equal, fma, select
from .elementary import copy_sign, is_nan


def convert(x: Scalar, dtype: np.dtype) -> Scalar:
    if x.dtype == dtype:
        return x
    if x.kind == "b":
        return select(x, x.kernel.constant(1, dtype), 0)
    if dtype.kind == "b":
        return ~equal(x, 0)
    if x.kind == "f" and dtype.kind != "f":
        # XLA saturates, and takes NaN to 0; the processor's conversion does neither.
        limits = np.iinfo(dtype)
        below, above = x <= float(limits.min), x >= float(limits.max + 1)
        inside = select(below | above | is_nan(x), 0, x).to(dtype)
        return select(below, limits.min, select(above, limits.max, inside))
    return x.to(dtype)


def _ordered(compare: Callable[[Scalar, Scalar], Scalar]) -> Callable[[Scalar, Scalar], Scalar]:
    return lambda a, b: compare(convert(a, U32), convert(b, U32)) if a.kind == "b" else compare(a, b)


less, greater = _ordered(operator.lt), _ordered(operator.gt)


def _extreme(beats: Callable[[Scalar, Scalar], Scalar]) -> Callable[[Scalar, Scalar], Scalar]:
    """A NaN in either argument is the result."""

    def rule(a: Scalar, b: Scalar) -> Scalar:
        if a.kind == "u" and beats is less:
            return apply("min", a, b)
        return select(is_nan(b), b, select(beats(b, a), b, a))

    return rule


maximum, minimum = _extreme(greater), _extreme(less)


def _divide(a: Scalar, b: Scalar) -> Scalar:
    if a.kind == "f":
        return a / b
    # The processor traps on a divisor of 0, and may on −1.
    by_zero, by_minus_one = equal(b, 0), equal(b, -1) if b.kind == "i" else ~b.kernel.true
    quotient = a // select(by_zero | by_minus_one, 1, b)
    return select(by_zero, ~a.like(0), select(by_minus_one, -a, quotient))


def _remainder(a: Scalar, b: Scalar) -> Scalar:
    if a.kind != "f":
        return a - _divide(a, b) * b
    # Each fused multiply-add is exact, and removes 53 bits of the quotient.
    size = abs(b)
    (rest,) = a.kernel.loop(
        [abs(a)],
        lambda rest: abs(rest[0]) >= size,
        lambda rest: [fma(-apply("trunc", rest[0] / size), size, rest[0])],
    )
    return select(is_nan(b), b, copy_sign(select(rest < 0, rest + size, rest), a))


def _shift(direction: Callable[[Scalar, Scalar], Scalar], kind: str = "u") -> Callable[..., Scalar]:
    def rule(a: Scalar, b: Scalar) -> Scalar:
        last = 8 * a.dtype.itemsize - 1
        within = b.view("u") <= last
        shifted = direction(a.view(kind), select(within, b, last).view(kind))
        return (shifted if kind == "i" else select(within, shifted, 0)).to(a.dtype)

    return rule


def _integer_power(x: Scalar, y: int) -> Scalar:
    if y < 0:
        return 1 / _integer_power(x, -y)
    if y < 2:
        return x if y else x.like(1)
    half = _integer_power(x * x, y // 2)
    return half * x if y % 2 else half


def _in_total_order(compare: Callable[[Scalar, Scalar], Scalar]) -> Callable[[Scalar, Scalar], Scalar]:
    """Compares as sorting does, with −0 below 0 and NaN at the ends."""

    def rank(x: Scalar) -> Scalar:
        if x.kind != "f":
            return x
        bits = x.view("i")
        return select(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)

    return lambda a, b: _ordered(compare)(rank(a), rank(b))


def _in_float64(function: Callable[..., Scalar]) -> Callable[..., Scalar]:
    return lambda x, *rest: function(x.to(F64), *rest).to(x.dtype)


def _round(x: Scalar, rounding_method: int) -> Scalar:
    if rounding_method == 1:  # to the nearest even number
        return apply("rint", x)
    is_half = equal(abs(x - apply("trunc", x)), 0.5)
    return select(is_half, x + copy_sign(x.like(0.5), x), apply("rint", x))


def _sign(x: Scalar) -> Scalar:
    return select(x > 0, 1, x if x.kind == "u" else select(x < 0, -1, x))


def _select(which: Scalar, *options: Scalar) -> Scalar:
    if which.kind == "b":
        return select(which, options[-1], options[0])
    return functools.reduce(
        lambda x, k: select(which >= k, options[k], x), range(1, len(options)), options[0]
    )


RULES: dict[str, Callable[..., Scalar]] = {
    "add": operator.add,
    "add_any": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _divide,
    "rem": _remainder,
    "neg": operator.neg,
    "abs": abs,
    "sign": _sign,
    "max": maximum,
    "min": minimum,
    "clamp": lambda low, x, high: minimum(maximum(x, low), high),
    **{name: functools.partial(apply, name) for name in ("floor", "ceil", "sqrt")},
    "round": _round,
    "square": lambda x: x * x,
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    "fma": fma,
    "fmuladd": fma,
    "polynomial": elementary.polynomial,
    "integer_pow": _integer_power,
    "pow": _in_float64(elementary.power),
    "rsqrt": lambda x: 1 / apply("sqrt", x),
    "exp": _in_float64(elementary.exp),
    "exp2": _in_float64(elementary.exp2),
    "expm1": _in_float64(elementary.expm1),
    "log": _in_float64(elementary.log),
    "log2": _in_float64(elementary.log2),
    "log1p": _in_float64(elementary.log1p),
    "logistic": _in_float64(lambda x: 1 / (1 + elementary.exp(-x))),
    "tanh": _in_float64(elementary.tanh),
    "sin": _in_float64(elementary.sine),
    "cos": _in_float64(lambda x: elementary.sine(x, quarter_turns=1)),
    "is_finite": lambda x: abs(x) < math.inf,
    "eq": equal,
    "ne": lambda a, b: ~equal(a, b),
    "lt": less,
    "gt": greater,
    "le": _ordered(operator.le),
    "ge": _ordered(operator.ge),
    "lt_to": _in_total_order(operator.lt),
    "le_to": _in_total_order(operator.le),
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shift_left": _shift(operator.lshift),
    "shift_right_logical": _shift(operator.rshift),
    "shift_right_arithmetic": _shift(operator.rshift, "i"),
    "population_count": lambda x: apply("popcount", x.view("u")).to(x.dtype),
    "clz": lambda x: apply("clz", x.view("u")).to(x.dtype),
    "select_n": _select,
}
# The parameter of a primitive that its rule takes as a last argument.
PARAMETERS = {"integer_pow": "y", "round": "rounding_method"}
