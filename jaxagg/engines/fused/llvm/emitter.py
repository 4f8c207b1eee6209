"""Writes a kernel as one LLVM function. Subclasses say how a device numbers lanes and reaches memory."""

import abc
from collections import defaultdict
from collections.abc import Sequence

from ..code import BOOL, U32, U64, Block, Repeat, Scalar, accesses
from ..recording import Recording
from .assembly import Assembly, Type, Value, constant
from .instructions import operate
from .layout import SHARED, Arena

_BLOCK_LINES = 2000  # LLVM's time grows faster than the square of a block's length
RECORDS, KEPT, SCRATCH = (Value(Type(U64), f"%{name}") for name in ("records", "kept", "scratch"))
KEEPS = Value(Type(U32), "%keeps")


class Emitter(abc.ABC):
    """The function runs one group of lanes after another, in a slot that has room for one group's tables.

    Its arguments start with the addresses of the recording's inputs, its records, and the two arrays of
    arenas. Then comes `keeps`. If that is 1, each group has kept tables of its own, which outlast the
    call. If it is 0 they too belong to the slot, so memory does not grow with the number of lanes.

    Args:
        vector_width: The lanes in one of LLVM's values. At 1 the code is scalar.
        varying: The scalars that are vectors.
        arenas: For the kept tables, and for the others.
    """

    text: str  # the finished function

    def __init__(
        self,
        code: Assembly,
        recording: Recording,
        vector_width: int,
        varying: set[Scalar],
        arenas: tuple[Arena, Arena],
    ) -> None:
        self.code, self.kernel, self.width, self.varying = code, recording.kernel, vector_width, varying
        self.kept, self.scratch = arenas
        self.layouts = defaultdict(lambda: SHARED, self.kept.layouts | self.scratch.layouts)
        self.bases = {buffer: Value(Type(U64), f"%input{k}") for k, buffer in enumerate(recording.inputs)}
        self.arguments = [*self.bases.values(), RECORDS, KEPT, SCRATCH, KEEPS]
        self.bases[recording.records] = RECORDS
        self.parts: dict[Scalar, list[Scalar]] = defaultdict(list)
        for part in accesses(self.kernel.body, "part"):
            self.parts[part.args[0]].append(part)
        self.values: dict[Scalar, tuple[Value, str]] = {}  # with the block that defines each
        self.spread: dict[Scalar, Value] = {}

    @abc.abstractmethod
    def enter(self, turn: Value) -> dict[str, Value]:
        """Starts a turn of `write_turns`: calls `find_tables`, and gives its "lane" and its "neighbour"."""

    @abc.abstractmethod
    def load(self, load: Scalar, parts: Sequence[int]) -> dict[int, Value]:
        """Some of the neighbouring entries that a load reads."""

    @abc.abstractmethod
    def store(self, store: Scalar, value: Value, mask: Value | None) -> None:
        """Stores in the lanes where `mask` holds, or in all."""

    def ordered(self, block: Block) -> Block:
        """A block's statements, in the order in which to write them."""
        return block

    def computed(self, scalar: Scalar) -> Value:
        """Writes the instructions for an arithmetic operation."""
        return operate(self.code, scalar, [self.get(x, scalar in self.varying) for x in scalar.args])

    def write_turns(self, first: Value, end: Value, step: Value | int) -> None:
        """Writes the rest of the function: the kernel, once for each turn in `range(first, end, step)`."""
        code, turn = self.code, self.code.fresh(Type(U32))
        entry, each, self._done, self._span = code.label, code.block(), code.block(), (first, end)
        code.end(f"br {code.binary('icmp ult', first, end)}, label %{each}, label %{self._done}", each)
        self._numbers = self.enter(turn)
        self._block(self.kernel.body, None)
        following = code.binary("add", turn, step)
        code.phi(each, turn, {entry: first, code.label: following})
        code.end(
            f"br {code.binary('icmp ult', following, end)}, label %{each}, label %{self._done}", self._done
        )
        code.end("ret void", self._done)

    def find_tables(self, group: Value, slot: Value) -> None:
        """Makes the address of its arena the base of each table."""
        code = self.code
        home = code.select(code.binary("icmp ne", KEEPS, 0), group, slot)
        for arena, address, number in ((self.kept, KEPT, home), (self.scratch, SCRATCH, slot)):
            self.bases |= dict.fromkeys(arena.layouts, code.indexed(address, number, arena.size))

    def _define(self, scalar: Scalar, value: Value) -> None:
        self.values[scalar] = value, self.code.label

    def get(self, scalar: Scalar, wide: bool = False) -> Value:
        """A scalar's value: as it was made, or if `wide` as a vector."""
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
        """`mask` says which lanes of a vector are running, unless all are.

        The others store nothing. They do compute and load, which is safe because every index is clamped.
        """
        for statement in self.ordered(block):
            if self.code.block_length > _BLOCK_LINES:
                self._next_block()
            if isinstance(statement, Repeat):
                self._loop(statement, mask)
            elif statement.op == "load":
                entries = self.load(statement, [part.detail for part in self.parts[statement]])
                for part in self.parts[statement]:
                    self._define(part, entries[part.detail])
            elif statement.op == "store":
                self._store(statement, mask)
            elif statement.op in self._numbers:
                self._define(statement, self._numbers[statement.op])
            elif statement.op not in ("constant", "part", "allocate"):
                self._define(statement, self.computed(statement))

    def _next_block(self) -> None:
        """LLVM would merge blocks that a plain jump joins, so this one pretends that it might return."""
        always, following = self.code.binary("icmp ult", *self._span), self.code.block()
        self.code.end(f"br {always}, label %{following}, label %{self._done}", following)

    def _store(self, store: Scalar, mask: Value | None) -> None:
        value, active = (self.get(x, self.width > 1) for x in store.args[:2])
        if store.args[1] is not self.kernel.true:
            mask = self.code.binary("and", mask, active) if mask else active
        self.store(store, value, mask)

    def _loop(self, loop: Repeat, mask: Value | None) -> None:
        code, diverges = self.code, loop.going in self.varying
        before, head, turn, after = code.label, code.block(), code.block(), code.block()
        initial: dict[Value, Value] = {}  # of each value that passes from turn to turn

        def carried(first: Value) -> Value:
            initial[value := code.fresh(first.type)] = first
            return value

        wide = [carry in self.varying for carry in loop.carries]
        carries = results = list(map(carried, map(self.get, loop.initial, wide)))
        if diverges:  # a lane's results are what it had after its own last turn
            results = [carried(self.get(x, True)) for x in loop.initial]
            mask = running = carried(mask or constant(True, BOOL, self.width))
        code.end(f"br label %{head}", head)
        for carry, value in zip(loop.carries, carries, strict=True):
            self._define(carry, value)
        self._block(loop.test, mask)
        going = self.get(loop.going, diverges)
        if diverges:
            mask = staying = code.binary("and", running, going)
            going = code.call(f"llvm.vector.reduce.or.{staying.type.suffix}", Type(BOOL), staying)
        code.end(f"br {going}, label %{turn}, label %{after}", turn)

        self._block(loop.body, mask)
        following = dict(zip(carries, map(self.get, loop.following, wide), strict=True))
        if diverges:
            following[running] = staying
            for old, new in zip(results, loop.following, strict=True):
                following[old] = code.select(staying, self.get(new, True), old)
        for value, first in initial.items():
            code.phi(head, value, {before: first, code.label: following[value]})
        code.end(f"br label %{head}", after)
        for result, value in zip(loop.results, results, strict=True):
            self._define(result, value)
