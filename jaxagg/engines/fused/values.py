"""One lane's arrays while a kernel is recorded. Each kind says how to get the scalar at an index."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .code import U32, Memory, Scalar, equal, select
from .kernel import Index, Kernel
from .program import Var
from .scalars import convert

Element: TypeAlias = Callable[[Index], Scalar]

REGISTER_LIMIT = 32  # on any device, larger arrays are computed in loops and kept in memory
UNROLLED_IN_LOOP = 8
UNROLLED_TERMS = 256  # the most that one operation on small arrays spells out
_COMPARED = 4  # an entry is picked from more registers than this through memory
_ROUTE_LIMIT = 16
_DEPTH_LIMIT = 150  # lazy arrays in a chain, each of which takes a few frames of Python's stack
_FORWARD_LIMIT = 2  # writes after which a repeated read goes back to memory


def ravel(index: Index, shape: Sequence[int]) -> Any:
    offset = 0
    for position, length in zip(index, shape, strict=True):
        offset = offset * length + position
    return offset


def unravel(offset: Any, shape: Sequence[int]) -> Index:
    index = []
    for length in reversed(shape[1:]):
        index.append(offset % length)
        offset = offset // length
    return (offset, *reversed(index)) if shape else ()


def _last_unknown(index: Index) -> int:
    """The number of axes up to the last whose position is not known while recording."""
    return max((axis + 1 for axis, i in enumerate(index) if not isinstance(i, int)), default=0)


class Value:
    """`reads` holds (array in memory, route) pairs; an empty route means at this value's own index."""

    reads: frozenset[tuple["Value", tuple[Any, ...]]] = frozenset()
    depth = 0

    def __init__(self, kernel: Kernel, like: "Var | Value") -> None:
        self.kernel, self.size = kernel, math.prod(like.shape)
        self.shape: tuple[int, ...] = like.shape
        self.dtype: np.dtype = like.dtype

    def at(self, index: Index) -> Scalar:
        raise NotImplementedError

    def depends_on(self, table: "Table") -> bool:
        return any(source is table for source, _ in self.reads)


class Registers(Value):
    """A small array, as separate scalars."""

    def __init__(self, kernel: Kernel, like: Var | Value, items: Iterable[Scalar]) -> None:
        super().__init__(kernel, like)
        self.items = list(items)

    @classmethod
    def of(cls, kernel: Kernel, like: Var | Value, element: Element) -> "Registers":
        return cls(kernel, like, map(element, np.ndindex(like.shape)))

    def at(self, index: Index) -> Scalar:
        if math.prod(n for i, n in zip(index, self.shape, strict=True) if isinstance(i, Scalar)) > _COMPARED:
            table = self.kernel.tabulated(tuple(convert(x, stored_as(self.dtype)) for x in self.items))
            return convert(self.kernel.load(table, index, self.shape), self.dtype)
        for axis, position in enumerate(index):
            if not isinstance(position, int):
                options = (self.at((*index[:axis], k, *index[axis + 1 :])) for k in range(self.shape[axis]))
                return self.kernel.choose(position, options)
        return self.items[ravel(index, self.shape)]

    def write(self, index: Index, value: Scalar, active: Scalar) -> None:
        ranges = ([i] if isinstance(i, int) else range(n) for i, n in zip(index, self.shape, strict=True))
        for target in itertools.product(*ranges):
            hit, offset = active, ravel(target, self.shape)
            for position, k in zip(index, target, strict=True):
                hit = hit & equal(self.kernel.integer(position), k)
            self.items[offset] = select(hit, value, self.items[offset])


class Lazy(Value):
    """A large array that is never stored: an entry is computed when something asks for it."""

    def __init__(self, kernel: Kernel, like: Var | Value, element: Element, reads: Iterable[Any]) -> None:
        super().__init__(kernel, like)
        self.element, self.reads = element, frozenset(reads)

    def at(self, index: Index) -> Scalar:
        if (self, index) not in self.kernel.memo:
            value = self.element(index)  # this may record a loop, and so start a new memo
            self.kernel.memo[self, index] = value
        return self.kernel.memo[self, index]


class Shared(Value):
    """Row `row` of a read-only buffer on the device."""

    def __init__(self, kernel: Kernel, like: Var | Value, buffer: Memory, row: Any = 0) -> None:
        super().__init__(kernel, like)
        self.buffer, self.row, self.reads = buffer, row, frozenset({(self, ())})

    def at(self, index: Index) -> Scalar:
        return convert(self.kernel.load(self.buffer, (self.row, *index), (1, *self.shape)), self.dtype)


class Bytes(Shared):
    """Small integers, four to a word. One gather then reads a short row, from a quarter of the cache."""

    @staticmethod
    def suits(like: Any) -> bool:
        """Whether one lane's array has a type and shape that gain from packing."""
        return like.dtype == np.int32 and like.size > REGISTER_LIMIT and like.shape[-1] % 2 == 0

    @staticmethod
    def can_hold(array: np.ndarray) -> bool:
        return array.dtype == np.int32 and array.min(initial=0) >= 0 and array.max(initial=0) <= 255

    @staticmethod
    def packed(array: Any, xp: Any = np) -> Any:
        return xp.pad(array.astype(np.uint8).ravel(), (0, -array.size % 4)).view(U32)

    def at(self, index: Index) -> Scalar:
        split = _last_unknown(index)
        block = math.prod(self.shape[split:])  # entries at known places beside this one
        together = math.gcd(block, 4)  # neighbours that are sure to share a word
        group, place = divmod(ravel(index[split:], self.shape[split:]), together)
        blocks = self.row * (self.size // block) + ravel(index[:split], self.shape[:split])
        first = self.kernel.integer(blocks * block + group * together)
        word = self.kernel.load(self.buffer, (first >> 2,), (1,))
        word = word if together == 4 else word >> ((first & 3) << 3)
        return ((word >> 8 * place) & 255).to(self.dtype)


class Table(Value):
    """A large array in the lane's own memory, updated in place."""

    def __init__(self, kernel: Kernel, like: Var | Value, kept: bool = False) -> None:
        super().__init__(kernel, like)
        self.memory = kernel.allocate(stored_as(self.dtype), self.size, kept)
        self.reads = frozenset({(self, ())})

    @classmethod
    def of(cls, value: Value) -> "Table":
        table = cls(value.kernel, value)
        table.fill(value.at)
        return table

    def fill(self, element: Element, unrolled: int = REGISTER_LIMIT) -> None:
        for_each(
            self.kernel,
            self.shape,
            lambda index: self.write(index, element(index), self.kernel.true),
            unrolled,
        )

    def at(self, index: Index) -> Scalar:
        # A learner reads a row for its target, writes one entry, and reads the row again to act.
        # Patching the first read in registers saves going to memory twice.
        writes = self.kernel.memo.setdefault(self, [])
        earlier = self.kernel.memo.get((self, index))
        if earlier is None or len(writes) - earlier[0] > _FORWARD_LIMIT:
            stored = self.kernel.load(self.memory, index, self.shape)
            earlier = self.kernel.memo[self, index] = len(writes), convert(stored, self.dtype)
        seen, value = earlier
        for target, written, active in writes[seen:]:
            for here, there in zip(index, target, strict=True):
                active &= equal(self.kernel.integer(here), there)
            value = select(active, written, value)
        return value

    def write(self, index: Index, value: Scalar, active: Scalar) -> None:
        self.kernel.store(self.memory, index, self.shape, convert(value, self.memory.dtype), active)
        self.kernel.memo.setdefault(self, []).append((index, value, active))


class Sink(Table):
    """This lane's part of a write-only buffer on the device: the array's first `stride` entries."""

    def __init__(self, kernel: Kernel, like: Var, buffer: Memory, stride: Scalar) -> None:
        Value.__init__(self, kernel, like)
        self.memory, self.start = buffer, kernel.lane * stride

    def write(self, index: Index, value: Scalar, active: Scalar) -> None:
        self.kernel.store(self.memory, (self.start, ravel(index, self.shape)), (1, 1), value, active)


def stored_as(dtype: np.dtype) -> np.dtype:
    """The type in which memory holds values of this type. Booleans take a word each."""
    return U32 if dtype.kind == "b" else dtype


def fold(
    kernel: Kernel,
    shape: Sequence[int],
    step: Callable[[Index, list[Scalar]], list[Scalar]],
    state: list[Scalar],
    unrolled: int = REGISTER_LIMIT,
) -> list[Scalar]:
    """Passes `state` through `step` at every index of `shape` in order, unrolling only small shapes."""
    if math.prod(shape) <= min(unrolled, kernel.limits.register_entries):
        for index in np.ndindex(*shape):
            state = step(index, state)
        return state

    def body(carried: list[Scalar]) -> list[Scalar]:
        position, *rest = carried
        rest = fold(kernel, shape[1:], lambda index, s: step((position, *index), s), rest, UNROLLED_IN_LOOP)
        return [position + 1, *rest]

    return kernel.loop([kernel.integer(0), *state], lambda carried: carried[0] < shape[0], body)[1:]


def for_each(
    kernel: Kernel, shape: Sequence[int], act: Callable[[Index], None], unrolled: int = REGISTER_LIMIT
) -> None:
    def step(index: Index, state: list[Scalar]) -> list[Scalar]:
        act(index)
        return state

    fold(kernel, shape, step, [], unrolled)


def derive(
    kernel: Kernel, like: Var, element: Element, aligned: Sequence[Value] = (), moved: Sequence[Value] = ()
) -> Value:
    """The array of `element`s, which read `aligned` at their own index and `moved` anywhere."""
    if like.size <= kernel.limits.register_entries:
        return Registers.of(kernel, like, element)
    reads = {read for value in aligned for read in value.reads}
    for value in moved:
        sources = value.reads or ({(value, ())} if isinstance(value, Lazy) else ())
        reads |= {(source, (*route, like)) for source, route in sources}
    lazy = Lazy(kernel, like, element, reads)
    lazy.depth = 1 + max((value.depth for value in (*aligned, *moved)), default=0)
    # Each route is a separate evaluation, so a chain of stencils would grow exponentially unless stored.
    return Table.of(lazy) if len(reads) > _ROUTE_LIMIT or lazy.depth > _DEPTH_LIMIT else lazy
