"""Writes a kernel as one LLVM function, which runs a range of vectors of lanes."""

import functools
from collections import defaultdict

from ..code import BOOL, U32, U64, Block, Memory, Repeat, Scalar, accesses, positions
from ..kernel import Kernel
from .assembly import Assembly, Type, Value, constant
from .instructions import operate
from .plan import Layout, layouts, varying_scalars
from .schedule import scheduled
from .transfers import Place, Transfers

_SHARED = Layout(1, 0, 0)
_ADDRESSES, _FIRST, _END = (
    Value(Type(U64), "%addresses"),
    Value(Type(U32), "%first"),
    Value(Type(U32), "%end"),
)
_BLOCK_LINES = 2000  # LLVM's time grows faster than the square of a block's length


class Emitter:
    """At a width of 1 the code is scalar.

    Attributes:
        text: `run(addresses, first, end)`.
        memories: In the order of its `addresses`. A table that is not kept serves each vector in turn.
    """

    def __init__(self, kernel: Kernel, width: int, permutes: bool) -> None:
        self.width, self.varying = width, varying_scalars(kernel) if width > 1 else set()
        self.layouts = layouts(kernel, self.varying, width)
        self.memories = list(dict.fromkeys(x.detail.memory for x in accesses(kernel.body, "load", "store")))
        self.parts: dict[Scalar, list[Scalar]] = defaultdict(list)
        for part in accesses(kernel.body, "part"):
            self.parts[part.args[0]].append(part)
        self.values: dict[Scalar, tuple[Value, str]] = {}  # with the block that defines each
        self.spread: dict[Scalar, Value] = {}
        code = self.code = Assembly()
        self.transfers, self.vector = Transfers(code, width, permutes), code.fresh(Type(U32))
        entry, each, self.done = code.label, code.block(), code.block()
        code.end(f"br label %{each}", each)
        self.bases = {m: self._base(number, m, m in kernel.kept) for number, m in enumerate(self.memories)}
        self._block(kernel.body, None)
        following = code.binary("add", self.vector, 1)
        code.phi(each, self.vector, {entry: _FIRST, code.label: following})
        more = code.binary("icmp ult", following, _END)
        code.end(f"br {more}, label %{each}, label %{self.done}", self.done)
        code.end("ret void", self.done)
        self.text = code.text(f"void @run({_ADDRESSES}, {_FIRST}, {_END})")

    def _base(self, number: int, memory: Memory, kept: bool) -> Value:
        address = self.code.load(self.code.binary("add", _ADDRESSES, 8 * number), Type(U64))
        step = self.layouts[memory].span * memory.dtype.itemsize if kept else 0
        return self.code.indexed(address, self.vector, step)

    def _define(self, scalar: Scalar, value: Value) -> None:
        self.values[scalar] = value, self.code.label

    def _get(self, scalar: Scalar, wide: bool) -> Value:
        if scalar.is_constant:
            return constant(scalar.detail, scalar.dtype, wide * self.width)
        value, home = self.values[scalar]
        if not wide or scalar in self.varying:
            return value
        if scalar not in self.spread:  # where it was made, which may be outside the current loop
            here, self.code.label = self.code.label, home
            self.spread[scalar] = self.code.broadcast(value, self.width)
            self.code.label = here
        return self.spread[scalar]

    def _block(self, block: Block, mask: Value | None) -> None:
        """`mask` says which lanes are running, unless all are.

        The others store nothing. They do compute and load, which is safe because every index is clamped.
        """
        for statement in scheduled(block, self.varying):
            if self.code.block_length > _BLOCK_LINES:
                self._next_block()
            if isinstance(statement, Repeat):
                self._loop(statement, mask)
            elif statement.op == "load":
                self._load(statement)
            elif statement.op == "store":
                self._store(statement, mask)
            elif statement.op == "lane":
                self._define(statement, self._lane())
            elif statement.op not in ("constant", "part", "allocate"):
                args = [self._get(x, statement in self.varying) for x in statement.args]
                self._define(statement, operate(self.code, statement, args))

    def _next_block(self) -> None:
        """LLVM would merge blocks that a plain jump joins, so this one pretends that it might return."""
        always, following = self.code.binary("icmp ult", _FIRST, _END), self.code.block()
        self.code.end(f"br {always}, label %{following}, label %{self.done}", following)

    def _lane(self) -> Value:
        if self.width == 1:
            return self.vector
        first = self.code.broadcast(self.code.binary("mul", self.vector, self.width), self.width)
        return self.code.binary("add", first, constant(range(self.width), U32, self.width))

    def _place(self, access: Scalar) -> Place:
        code, memory = self.code, access.detail.memory
        layout, size, offsets = self.layouts.get(memory, _SHARED), memory.dtype.itemsize, []
        reach = 0.0
        address = code.binary("add", self.bases[memory], access.detail.start * layout.entry_step * size)
        for position, stride in zip(positions(access), access.detail.strides, strict=True):
            value, step = self._get(position, False), stride * layout.entry_step
            if position in self.varying:
                offsets.append(code.binary("mul", value, step))
                reach += position.most * step
            else:
                address = code.indexed(address, value, step * size)
        total = functools.reduce(functools.partial(code.binary, "add"), offsets) if offsets else None
        return Place(memory.dtype, layout, address, total, reach)

    def _load(self, load: Scalar) -> None:
        code, place, numbers = self.code, self._place(load), [part.detail for part in self.parts[load]]
        if load in self.varying:
            entries = self.transfers.load(place, numbers, load.detail.count)
        else:
            addresses = {k: code.binary("add", place.address, k * load.dtype.itemsize) for k in numbers}
            entries = {k: code.load(address, Type(load.dtype)) for k, address in addresses.items()}
        for part in self.parts[load]:
            self._define(part, entries[part.detail])

    def _store(self, store: Scalar, mask: Value | None) -> None:
        code, place = self.code, self._place(store)
        value, active = (self._get(x, self.width > 1) for x in store.args[:2])
        if store.args[1] is not store.kernel.true:
            mask = code.binary("and", mask, active) if mask else active
        if self.width > 1:
            self.transfers.store(place, value, mask)
        else:
            code.store(
                place.address,
                code.select(mask, value, code.load(place.address, value.type)) if mask else value,
            )

    def _loop(self, loop: Repeat, mask: Value | None) -> None:
        code, diverges = self.code, loop.going in self.varying
        before, head, turn, after = code.label, code.block(), code.block(), code.block()
        initial: dict[Value, Value] = {}  # of each value that passes from turn to turn

        def carried(first: Value) -> Value:
            initial[value := code.fresh(first.type)] = first
            return value

        wide = [carry in self.varying for carry in loop.carries]
        carries = results = list(map(carried, map(self._get, loop.initial, wide)))
        if diverges:  # a lane's results are what it had after its own last turn
            results = [carried(self._get(x, True)) for x in loop.initial]
            mask = running = carried(mask or constant(True, BOOL, self.width))
        code.end(f"br label %{head}", head)
        for carry, value in zip(loop.carries, carries, strict=True):
            self._define(carry, value)
        self._block(loop.test, mask)
        going = self._get(loop.going, diverges)
        if diverges:
            mask = staying = code.binary("and", running, going)
            going = code.call(f"llvm.vector.reduce.or.{staying.type.suffix}", Type(BOOL), staying)
        code.end(f"br {going}, label %{turn}, label %{after}", turn)

        self._block(loop.body, mask)
        following = dict(zip(carries, map(self._get, loop.following, wide), strict=True))
        if diverges:
            following[running] = staying
            for old, new in zip(results, loop.following, strict=True):
                following[old] = code.select(staying, self._get(new, True), old)
        for value, first in initial.items():
            code.phi(head, value, {before: first, code.label: following[value]})
        code.end(f"br label %{head}", after)
        for result, value in zip(loop.results, results, strict=True):
            self._define(result, value)
