"""Records scalar code. Equal operations are made once, and outside every loop that they do not depend on."""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from ..base import TooLarge
from . import folding
from .code import BOOL, U32, Access, Block, Memory, Repeat, Scalar, accesses, equal, select, walk

# A position along each axis: a Python int where it is known, otherwise a uint32 that is in range.
Index: TypeAlias = tuple[Any, ...]
Made = TypeVar("Made")
_PACKET = 4  # neighbouring entries that are loaded together


class Limits(NamedTuple):
    """What a kind of device can hold.

    Attributes:
        table_entries: The most in one table of one lane.
        register_entries: The most in an array that is computed entry by entry, and kept in registers.
    """

    table_entries: int
    register_entries: int


class Kernel:
    """Attributes:
    body: The code.
    tables: The memory that each lane has to itself.
    kept: The tables that hold their contents from one run to the next. The code does not allocate them.
    memo: What is known of the tables' present contents: this class's loads, and the entries and writes of
        `Table` and `Lazy`. It is emptied on entering a loop, and on leaving one that stores.
    """

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.body: Block = []
        self.tables: list[Memory] = []
        self.kept: list[Memory] = []
        self.memo: dict[Any, Any] = {}
        self._open = [self.body]  # the blocks around the code being recorded, outermost first
        self._made: dict[Any, tuple[Any, Block | None]] = {}
        self._branch_depth = 0
        self.lane, self.true = self.make("lane", U32, ()), self.constant(True, BOOL)

    def constant(self, value: Any, dtype: Any) -> Scalar:
        number = np.dtype(dtype).type(value)
        key = "constant", number.dtype, number.tobytes()
        if key not in self._made:
            self._made[key] = self._append("constant", number.dtype, (), number, 0), self.body
        return self._made[key][0]

    def integer(self, position: Any, dtype: Any = U32) -> Scalar:
        return position.to(dtype) if isinstance(position, Scalar) else self.constant(position, dtype)

    def make(self, op: str, dtype: np.dtype, args: tuple[Scalar, ...], detail: Any = None) -> Scalar:
        """An operation that depends on nothing but its arguments, and is safe to do whatever they are."""
        if (simpler := folding.simplified(op, dtype, args)) is not None:
            return simpler
        return self._once(
            (op, dtype, detail), args, lambda depth: self._append(op, dtype, args, detail, depth)
        )

    def _once(self, name: Any, args: tuple[Scalar, ...], record: Callable[[int], Made]) -> Made:
        """What `record(depth)` gives, at the least depth at which its arguments exist."""
        made, home = self._made.get((name, args), (None, None))
        if not any(block is home for block in self._open):
            depth = max([self._branch_depth, *(x.depth for x in args)])
            made, _ = self._made[name, args] = record(depth), self._open[depth]
        return made

    def _append(self, op: str, dtype: np.dtype, args: tuple[Scalar, ...], detail: Any, depth: int) -> Scalar:
        scalar = Scalar(self, op, dtype, args, detail, depth, folding.greatest(op, dtype, args, detail))
        self._open[depth].append(scalar)
        return scalar

    @property
    def _depth(self) -> int:
        return len(self._open) - 1

    def choose(self, position: Scalar, options: Iterable[Scalar]) -> Scalar:
        value, *rest = options
        for number, option in enumerate(rest, 1):
            value = select(equal(position, number), option, value)
        return value

    def allocate(self, dtype: np.dtype, size: int, kept: bool = False) -> Memory:
        if size > (most := self.limits.table_entries):
            raise TooLarge(f"a table of {size:,} entries a lane (the limit is {most:,})")
        self.tables.append(table := Memory(dtype, size))
        if kept:
            self.kept.append(table)
        else:
            self._append("allocate", dtype, (), table, self._depth)
        return table

    def tabulated(self, entries: tuple[Scalar, ...]) -> Memory:
        """A table of these scalars, which must not be written again."""

        def record(depth: int) -> Memory:
            self.tables.append(table := Memory(entries[0].dtype, len(entries)))
            self._append("allocate", table.dtype, (), table, depth)
            for number, entry in enumerate(entries):
                self._append("store", table.dtype, (entry, self.true), Access(table, (), number), depth)
            return table

        return self._once("table", entries, record)

    def load(self, memory: Memory, index: Index, shape: Sequence[int]) -> Scalar:
        """An entry. Its neighbours are usually wanted too, so it is read as part of an aligned packet."""
        terms, start = _address(index, shape)
        count = math.gcd(_PACKET, math.prod(shape), *terms.values()) if terms else 1
        where, access = tuple(terms), Access(memory, tuple(terms.values()), start - start % count, count)
        if memory.size is None:  # no kernel reads a buffer that it writes
            packet = self.make("load", memory.dtype, where, access)
        else:
            unchanged = self.memo.setdefault(memory, {})
            if (where, access) not in unchanged:
                unchanged[where, access] = self._append("load", memory.dtype, where, access, self._depth)
            packet = unchanged[where, access]
        return self.make("part", memory.dtype, (packet,), start % count)

    def store(
        self, memory: Memory, index: Index, shape: Sequence[int], value: Scalar, active: Scalar
    ) -> None:
        terms, start = _address(index, shape)
        access = Access(memory, tuple(terms.values()), start)
        self._append("store", memory.dtype, (value, active, *terms), access, self._depth)
        self.memo.pop(memory, None)

    def loop(
        self,
        initial: list[Scalar],
        test: Callable[[list[Scalar]], Scalar],
        body: Callable[[list[Scalar]], list[Scalar]],
        is_branch: bool = False,
    ) -> list[Scalar]:
        """Runs `body` while `test` holds. Nothing is moved out of a branch, which may seldom be taken."""
        carries, known = [Scalar(self, "carry", x.dtype, depth=self._depth + 1) for x in initial], self.memo
        with self._block(False) as testing:
            going = test(carries)
        with self._block(is_branch) as turn:
            following = body(carries)
        assert going.dtype == BOOL and [x.dtype for x in following] == [x.dtype for x in initial]
        results = [Scalar(self, "result", x.dtype, depth=self._depth) for x in initial]
        self._open[-1].append(Repeat([*initial], carries, testing, going, turn, [*following], [*results]))
        self.memo = {} if accesses(testing + turn, "store") else known
        return results

    @contextlib.contextmanager
    def _block(self, is_branch: bool) -> Iterator[Block]:
        outer = self._branch_depth
        self._open.append([])
        self.memo, self._branch_depth = {}, self._depth if is_branch else outer
        yield self._open[-1]
        self._open.pop()
        self._branch_depth = outer

    def finish(self) -> None:
        """Drops whatever no store and no loop's test depends on."""
        loops = [x for x in walk(self.body) if isinstance(x, Repeat)]
        sources: dict[Scalar, Sequence[Scalar]] = {}
        for loop in loops:
            sources |= zip(loop.carries, zip(loop.initial, loop.following, strict=True), strict=True)
            sources |= zip(loop.results, zip(loop.carries), strict=True)
        needed, pending = set(), [loop.going for loop in loops] + accesses(self.body, "store", "allocate")
        while pending:
            if (scalar := pending.pop()) not in needed:
                needed.add(scalar)
                pending += sources.get(scalar, scalar.args)
        for block in (self.body, *(part for loop in loops for part in (loop.test, loop.body))):
            block[:] = [x for x in block if isinstance(x, Repeat) or x in needed]
        for loop in loops:
            kept = [carry in needed for carry in loop.carries]
            for scalars in (loop.initial, loop.carries, loop.following, loop.results):
                scalars[:] = [x for x, keep in zip(scalars, kept, strict=True) if keep]
        self._made.clear()


def _address(index: Index, shape: Sequence[int]) -> tuple[dict[Scalar, int], int]:
    """The flat position of an entry, as scalars with their strides and a constant."""
    terms, start = Counter[Scalar](), 0
    for axis, position in enumerate(index):
        stride = math.prod(shape[axis + 1 :])
        parts, constant = folding.linear(position) if isinstance(position, Scalar) else ({}, position)
        terms.update({x: factor * stride for x, factor in parts.items()})
        start += constant * stride
    return terms, start
