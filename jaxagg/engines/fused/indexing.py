"""Primitives that move entries about: reshaping, slicing, gathers and scatters."""

import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.lax import GatherScatterMode

from ..base import Unsupported
from . import scalars
from .code import U32, Scalar, apply, equal, select
from .kernel import Index, Kernel
from .program import Op, Var
from .values import Element, Value, ravel, unravel


def clamped(start: Scalar, highest: int) -> Any:
    """An integer of any type as a position in 0..highest. As in XLA, no index ever leaves its table."""
    if highest == 0:
        return 0
    if start.is_constant:
        return min(max(int(start.detail), 0), highest)
    return apply("min", select(start < 0, 0, start).view("u"), highest).to(U32)


def _replaced(index: Index, axis: int, position: Any) -> Index:
    return (*index[:axis], position, *index[axis + 1 :])


def _broadcast(kernel: Kernel, op: Op, x: Value) -> Element:
    axes = op.params["broadcast_dimensions"]
    return lambda index: x.at(
        tuple(index[axis] if n > 1 else 0 for axis, n in zip(axes, x.shape, strict=True))
    )


def _reshape(kernel: Kernel, op: Op, x: Value) -> Element:
    old, new = ([n for n in shape if n != 1] for shape in (x.shape, op.outputs[0].shape))

    def element(index: Index) -> Scalar:
        long = tuple(i for i, n in zip(index, op.outputs[0].shape, strict=True) if n != 1)
        positions = iter(long if old == new else unravel(ravel(long, new), old))
        return x.at(tuple(0 if n == 1 else next(positions) for n in x.shape))

    return element


def _transpose(kernel: Kernel, op: Op, x: Value) -> Element:
    order = list(op.params["permutation"])
    return lambda index: x.at(tuple(index[order.index(axis)] for axis in range(len(order))))


def _reverse(kernel: Kernel, op: Op, x: Value) -> Element:
    flipped = op.params["dimensions"]
    return lambda index: x.at(tuple(x.shape[d] - 1 - i if d in flipped else i for d, i in enumerate(index)))


def _tile(kernel: Kernel, op: Op, x: Value) -> Element:
    return lambda index: x.at(tuple(i % n for i, n in zip(index, x.shape, strict=True)))


def _slice(kernel: Kernel, op: Op, x: Value) -> Element:
    starts, strides = op.params["start_indices"], op.params["strides"] or (1,) * len(x.shape)
    return lambda index: x.at(
        tuple(int(s) + i * int(k) for s, i, k in zip(starts, index, strides, strict=True))
    )


def _split(kernel: Kernel, op: Op, x: Value) -> list[Element]:
    axis, starts = op.params["axis"], itertools.accumulate(map(int, op.params["sizes"][:-1]), initial=0)
    return [lambda index, s=start: x.at(_replaced(index, axis, index[axis] + s)) for start in starts]  # type: ignore[misc]


def _unstack(kernel: Kernel, op: Op, x: Value) -> list[Element]:
    axis = op.params["axis"]
    return [lambda index, k=k: x.at((*index[:axis], k, *index[axis:])) for k in range(x.shape[axis])]  # type: ignore[misc]


def _stack(kernel: Kernel, op: Op, *parts: Value) -> Element:
    def element(index: Index) -> Scalar:
        rest = list(index)
        which = rest.pop(op.params["axis"])
        if isinstance(which, int):
            return parts[which].at(tuple(rest))
        return kernel.choose(which, (part.at(tuple(rest)) for part in parts))

    return element


def _placed(x: Value, index: Index, starts: Sequence[int], steps: Sequence[int], otherwise: Scalar) -> Scalar:
    """The entry at `index` of an array in which `x` lies from `starts`, `steps` apart."""
    inside, source = x.kernel.true, list[Any]()
    for i, start, step, length in zip(index, starts, steps, x.shape, strict=True):
        if isinstance(i, int):
            if i not in range(start, start + step * length, step):
                return otherwise
            source.append((i - start) // step)
        else:
            offset = i - start % 2**32  # wraps to a huge number before the start
            inside = inside & (offset < step * length) & equal(offset % step, 0)
            source.append(select(inside, offset // step, 0))
    return select(inside, x.at(tuple(source)), otherwise) if x.size else otherwise


def _concatenate(kernel: Kernel, op: Op, *parts: Value) -> Element:
    def element(index: Index) -> Scalar:
        value, starts = kernel.constant(0, parts[0].dtype), [0] * len(index)
        for part in parts:
            value = _placed(part, index, starts, [1] * len(index), value)
            starts[op.params["dimension"]] += part.shape[op.params["dimension"]]
        return value

    return element


def _pad(kernel: Kernel, op: Op, x: Value, filler: Value) -> Element:
    padding = op.params["padding_config"]
    starts, steps = [int(low) for low, _, _ in padding], [int(gap) + 1 for _, _, gap in padding]
    return lambda index: _placed(x, index, starts, steps, filler.at(()))


def _corner(starts: Sequence[Value], shape: Sequence[int], window: Sequence[int]) -> Index:
    return tuple(clamped(s.at(()), n - w) for s, n, w in zip(starts, shape, window, strict=True))


def _dynamic_slice(kernel: Kernel, op: Op, x: Value, *starts: Value) -> Element:
    corner = _corner(starts, x.shape, op.outputs[0].shape)
    return lambda index: x.at(tuple(map(operator.add, corner, index)))


def _row(kernel: Kernel, op: Op, x: Value, position: Value) -> Element:
    return lambda index: x.at((clamped(position.at(()), x.shape[0] - 1), *index))


@dataclass
class _Windows:
    """Where the windows of a gather or scatter lie in its operand."""

    operand: Var | Value
    starts: Value
    window_axes: Sequence[int]  # of the gathered or scattered array
    dropped_axes: Sequence[int]  # of the operand
    started_axes: Sequence[int]
    batching: dict[int, int]  # an axis of the operand, to the axis of `starts` that runs along it

    def locate(self, index: Index, shape: Sequence[int]) -> tuple[Index, Scalar]:
        """The operand's index for `index` of the gathered array, and whether its window was in range."""
        kernel, rank = self.starts.kernel, len(self.operand.shape)
        batch = tuple(i for axis, i in enumerate(index) if axis not in self.window_axes)
        kept = [axis for axis in range(rank) if axis not in self.dropped_axes and axis not in self.batching]
        target, window, inside = [0] * rank, [1] * rank, kernel.true
        for axis, window_axis in zip(kept, self.window_axes, strict=True):
            target[axis], window[axis] = index[window_axis], shape[window_axis]
        for axis, batch_axis in self.batching.items():
            target[axis] = batch[batch_axis]
        for number, axis in enumerate(self.started_axes):
            start, highest = self.starts.at((*batch, number)), self.operand.shape[axis] - window[axis]
            target[axis] = clamped(start, highest) + target[axis]
            inside = inside & (start.view("u") <= highest)
        return tuple(target), inside


def _windows(op: Op, starts: Value) -> _Windows:
    # Gathers and scatters name these five fields differently, in the same order.
    window, dropped, started, operand_batching, start_batching = op.params["dimension_numbers"]
    batching = dict(zip(operand_batching, start_batching, strict=True))
    return _Windows(op.inputs[0], starts, window, dropped, started, batching)


def _gather(kernel: Kernel, op: Op, x: Value, starts: Value) -> Element:
    windows = _windows(op, starts)

    def element(index: Index) -> Scalar:
        source, inside = windows.locate(index, op.outputs[0].shape)
        if op.params["mode"] != GatherScatterMode.FILL_OR_DROP:
            return x.at(source)
        return select(inside, x.at(source), np.array(op.params["fill_value"]).astype(x.dtype))

    return element


RULES: dict[str, Callable[..., Element | list[Element]]] = {
    "empty": lambda kernel, op: lambda index: kernel.constant(0, op.outputs[0].dtype),
    "iota": lambda kernel, op: (
        lambda index: kernel.integer(index[op.params["dimension"]], op.outputs[0].dtype)
    ),
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": _reshape,
    "transpose": _transpose,
    "rev": _reverse,
    "tile": _tile,
    "slice": _slice,
    "split": _split,
    "unstack": _unstack,
    "stack": _stack,
    "concatenate": _concatenate,
    "pad": _pad,
    "dynamic_slice": _dynamic_slice,
    "row": _row,
    "gather": _gather,
}


def changes(kernel: Kernel, op: Op, *operands: Value) -> tuple[Value, Callable[[Any, Index], None]]:
    """For a scatter or slice update: its new entries, and a function that puts one of them into a target."""
    if op.name == "dynamic_update_slice":
        new, corner = operands[0], _corner(operands[1:], op.inputs[0].shape, operands[0].shape)
        return new, lambda target, index: target.write(
            tuple(map(operator.add, corner, index)), new.at(index), kernel.true
        )
    windows, new, combiner = _windows(op, operands[0]), operands[1], op.params["update_jaxpr"]
    if combiner and combiner not in scalars.RULES:
        raise Unsupported("`.at[].apply`")

    def put(target: Any, index: Index) -> None:
        position, inside = windows.locate(index, new.shape)
        value = scalars.RULES[combiner](target.at(position), new.at(index)) if combiner else new.at(index)
        target.write(position, value, inside | (op.params["mode"] != GatherScatterMode.FILL_OR_DROP))

    return new, put
