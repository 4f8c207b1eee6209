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
from .values import (
    REGISTER_LIMIT,
    UNROLLED_IN_LOOP,
    UNROLLED_TERMS,
    Element,
    Registers,
    Table,
    Value,
    fold,
    for_each,
)

_TOGETHER = 8  # long sums that share one loop, and so what they read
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


def _merged(rank: int, fixed: dict[int, Any], rest: Index) -> Index:
    """An index with `fixed` positions along some axes, and `rest` along the others."""
    others = iter(rest)
    return tuple(fixed[axis] if axis in fixed else next(others) for axis in range(rank))


def _stored(kernel: Kernel, op: Op, element: Element, terms: int = 1) -> Value:
    """Each entry takes many `terms` or a whole loop, so it is computed once, however often it is read."""
    (output,) = op.outputs
    if output.size <= kernel.limits.register_entries and output.size * terms <= UNROLLED_TERMS:
        return Registers.of(kernel, output, element)
    table = Table(kernel, output)
    table.fill(element, UNROLLED_IN_LOOP)
    return table


def _joined(
    kernel: Kernel, op: Op, join: str, lengths: Sequence[int], term: Callable[[Index, Index], Scalar]
) -> Value:
    """Each entry of the result joins `term(its index, inner)` over every `inner` index within `lengths`."""
    (output,), combine = op.outputs, _JOINS[join]
    terms, neutral = math.prod(lengths), _neutral(kernel, join, output.dtype)
    if join == "sum" and output.dtype.kind == "f" and 0 < terms <= REGISTER_LIMIT:
        neutral = neutral.like(-0.0)  # so that a device that loops has the bits of one that unrolls

    def totals(indices: list[Index]) -> list[Scalar]:
        def step(inner: Index, sums: list[Scalar]) -> list[Scalar]:
            return [combine(total, term(index, inner)) for total, index in zip(sums, indices, strict=True)]

        return fold(kernel, lengths, step, [neutral] * len(indices))

    def unrolled(index: Index) -> Scalar:  # with no neutral element, which would cost an operation
        return functools.reduce(combine, (term(index, inner) for inner in np.ndindex(*lengths)))

    if 0 < terms <= kernel.limits.register_entries:
        return _stored(kernel, op, unrolled, terms)
    if output.size <= _TOGETHER:
        return Registers(kernel, output, totals(list(np.ndindex(output.shape))))
    return _stored(kernel, op, lambda index: totals([index])[0])


def _reduce(kernel: Kernel, op: Op, x: Value) -> Value:
    axes, join = sorted(op.params["axes"]), op.name.removeprefix("reduce_")

    def term(index: Index, inner: Index) -> Scalar:
        return x.at(_merged(len(x.shape), dict(zip(axes, inner, strict=True)), index))

    return _joined(kernel, op, join, [x.shape[axis] for axis in axes], term)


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

    def factor(side: int, index: Index, inner: Index) -> Scalar:
        x, free = sides[side], (index[shared:split], index[split:])[side]
        fixed = dict(zip((*summed[side], *batched[side]), (*inner, *index[:shared]), strict=True))
        return scalars.convert(x.at(_merged(len(x.shape), fixed, free)), dtype)

    lengths = [sides[0].shape[axis] for axis in summed[0]]
    return _joined(kernel, op, join, lengths, lambda *where: multiply(factor(0, *where), factor(1, *where)))


def _cumulative(kernel: Kernel, op: Op, x: Value) -> Value:
    axis, join, small = (
        op.params["axis"],
        op.name.removeprefix("cum"),
        x.size <= kernel.limits.register_entries,
    )
    result: Any = Registers.of(kernel, x, x.at) if small else Table(kernel, x)

    def line(others: Index) -> None:
        def step(inner: Index, state: list[Scalar]) -> list[Scalar]:
            position = x.shape[axis] - 1 - inner[0] if op.params["reverse"] else inner[0]
            index = _merged(len(x.shape), {axis: position}, others)
            total = _JOINS[join](state[0], x.at(index))
            result.write(index, total, kernel.true)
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
