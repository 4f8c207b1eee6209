"""Primitives that combine entries along axes."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import scalars
from .code import Scalar, select
from .elementary import is_nan
from .kernel import Index, Kernel
from .program import Op
from .values import REGISTER_LIMIT, Element, Registers, Table, Value, fold, for_each

_JOINS: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "max": scalars.maximum,
    "min": scalars.minimum,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}


def _neutral(kernel: Kernel, join: str, dtype: np.dtype) -> Scalar:
    if join in ("max", "min") and dtype.kind != "b":
        ends = (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return kernel.constant(ends[join == "min"], dtype)
    return kernel.constant(~dtype.type(0) if join in ("and", "min") else join == "prod", dtype)


def _join_all(kernel: Kernel, join: str, dtype: np.dtype, shape: Sequence[int], term: Element) -> Scalar:
    if 0 < math.prod(shape) <= REGISTER_LIMIT:  # no neutral element, which would cost an operation
        return functools.reduce(_JOINS[join], map(term, np.ndindex(*shape)))
    start = [_neutral(kernel, join, dtype)]
    return fold(kernel, shape, lambda index, total: [_JOINS[join](total[0], term(index))], start)[0]


def _merged(rank: int, fixed: dict[int, Any], rest: Index) -> Index:
    """An index with `fixed` positions along some axes, and `rest` along the others."""
    others = iter(rest)
    return tuple(fixed[axis] if axis in fixed else next(others) for axis in range(rank))


def _stored(kernel: Kernel, op: Op, element: Element) -> Value:
    """Each entry is a whole loop, so it is computed once, however often it is read."""
    if op.outputs[0].size <= REGISTER_LIMIT:
        return Registers.of(kernel, op.outputs[0], element)
    table = Table(kernel, op.outputs[0])
    table.fill(element)
    return table


def _reduce(kernel: Kernel, op: Op, x: Value) -> Value:
    axes, join = sorted(op.params["axes"]), op.name.removeprefix("reduce_")

    def element(index: Index) -> Scalar:
        def term(inner: Index) -> Scalar:
            return x.at(_merged(len(x.shape), dict(zip(axes, inner, strict=True)), index))

        return _join_all(kernel, join, x.dtype, [x.shape[axis] for axis in axes], term)

    return _stored(kernel, op, element)


def _arg_extreme(kernel: Kernel, op: Op, x: Value) -> Value:
    (axis,), dtype = op.params["axes"], op.outputs[0].dtype
    beats = scalars.greater if op.name == "argmax" else scalars.less

    def element(index: Index) -> Scalar:
        def step(inner: Index, state: list[Scalar]) -> list[Scalar]:
            position, (where, best) = inner[0] + 1, state
            value = x.at(_merged(len(x.shape), {axis: position}, index))
            wins = beats(value, best) | (is_nan(value) & ~is_nan(best))  # the first NaN wins
            return [select(wins, kernel.integer(position, dtype), where), select(wins, value, best)]

        first = x.at(_merged(len(x.shape), {axis: 0}, index))
        return fold(kernel, [x.shape[axis] - 1], step, [kernel.integer(0, dtype), first])[0]

    return _stored(kernel, op, element)


def _dot(kernel: Kernel, op: Op, *sides: Value) -> Value:
    summed, batched = op.params["dimension_numbers"]
    dtype, shared = op.outputs[0].dtype, len(batched[0])
    split = len(sides[0].shape) - len(summed[0])
    multiply, join = (operator.and_, "or") if dtype.kind == "b" else (operator.mul, "sum")

    def element(index: Index) -> Scalar:
        def factor(side: int, inner: Index) -> Scalar:
            x, free = sides[side], (index[shared:split], index[split:])[side]
            fixed = dict(zip((*summed[side], *batched[side]), (*inner, *index[:shared]), strict=True))
            return scalars.convert(x.at(_merged(len(x.shape), fixed, free)), dtype)

        lengths = [sides[0].shape[axis] for axis in summed[0]]
        return _join_all(kernel, join, dtype, lengths, lambda i: multiply(factor(0, i), factor(1, i)))

    return _stored(kernel, op, element)


def _cumulative(kernel: Kernel, op: Op, x: Value) -> Value:
    axis, join, small = op.params["axis"], op.name.removeprefix("cum"), x.size <= REGISTER_LIMIT
    result: Any = Registers.of(kernel, x, x.at) if small else Table(kernel, x)

    def line(others: Index) -> None:
        def step(inner: Index, state: list[Scalar]) -> list[Scalar]:
            position = x.shape[axis] - 1 - inner[0] if op.params["reverse"] else inner[0]
            index = _merged(len(x.shape), {axis: position}, others)
            total = _JOINS[join](state[0], x.at(index))
            result.write(index, total, kernel.constant(True, bool))
            return [total]

        fold(kernel, [x.shape[axis]], step, [_neutral(kernel, join, x.dtype)])

    for_each(kernel, x.shape[:axis] + x.shape[axis + 1 :], line)
    return result


RULES: dict[str, Callable[..., Value]] = {
    **{f"reduce_{join}": _reduce for join in _JOINS},
    **{f"cum{join}": _cumulative for join in ("sum", "prod", "max", "min")},
    "argmax": _arg_extreme,
    "argmin": _arg_extreme,
    "dot_general": _dot,
}
