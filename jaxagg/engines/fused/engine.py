"""Records a process as one kernel, and launches it over a batch of lanes."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun

from ...precision import float64
from ...pytree import Array
from ..base import Batch, Unsupported, padded_marks
from ..process import Process
from .backend import Backend
from .code import U32, Memory
from .interpreter import Frame, constants, literal, overwrite
from .kernel import Kernel
from .lowering import lower
from .program import Program, Var
from .values import REGISTER_LIMIT, Bytes, Shared, Sink, Table, Value, stored_as

_BUFFER_LIMIT = 2**31 - 1  # offsets are 32-bit


def _program(process: Process, most_marks: int) -> Program:
    """(*params, *state, seed, fresh, marks, count, records) → (*state, records)"""

    def segment(params: list[Array], state: list[Array], seed: Array, fresh: Array, *rest: Array) -> Any:
        state = jax.lax.cond(fresh, lambda _: jaxpr_as_fun(process.start)(*params, seed), lambda s: s, state)
        return process.segment(params, state, *rest)

    records = jax.ShapeDtypeStruct((most_marks, process.width), np.float64)
    rest = np.uint32(0), False, *padded_marks(np.zeros(1), most_marks), records
    with float64():
        return lower(jax.make_jaxpr(segment)(process.params, process.state, *rest))


class Recording:
    """A kernel, and the memory through which it gets each input and gives each result."""

    def __init__(
        self, program: Program, backend: Backend, varies: tuple[bool, ...], packed: tuple[bool, ...]
    ) -> None:
        kernel = self.kernel = Kernel(backend.table_entries)
        self.constants: dict[Memory, np.ndarray] = {}
        *states, seed, fresh, marks, count, records = program.inputs[len(varies) :]
        self.settings, self.stride, self.records = Memory(U32), Memory(U32), Memory(records.dtype)
        setting = kernel.load(self.settings, (kernel.lane,), (1,))
        params = [
            Bytes(kernel, var, Memory(U32), setting if own else 0)
            if small
            else self._shared(var, setting if own else 0)
            for var, own, small in zip(program.inputs, varies, packed, strict=False)
        ]
        tables = [Table(kernel, var, kept=True) for var in states]
        inputs = [self._shared(seed, kernel.lane), *map(self._shared, (fresh, marks, count))]
        sink = Sink(kernel, records, self.records, kernel.load(self.stride, (), ()))
        given = dict(zip(program.inputs, [*params, *tables, *inputs, sink], strict=True))
        fixed: dict[Var, Value] = {var: self._constant(var) for var in constants(program.body)}
        *results, _ = Frame(kernel, fixed, given, owner=True).run(program.body)
        overwrite(dict(zip(tables, results, strict=True)))
        kernel.finish()
        if (size := sum((t.size or 0) * t.dtype.itemsize for t in kernel.tables)) > backend.lane_bytes:
            raise Unsupported(
                f"tables of {size >> 10:,} KiB a lane (the limit is {backend.lane_bytes >> 10:,})"
            )
        self.params = [x.buffer for x in params]
        self.seeds, self.fresh, self.marks, self.count = (x.buffer for x in inputs)

    def _shared(self, var: Var, row: Any = 0) -> Shared:
        return Shared(self.kernel, var, Memory(stored_as(var.dtype)), row)

    def _constant(self, var: Any) -> Value:
        if var.size <= REGISTER_LIMIT:
            return literal(self.kernel, var)
        shared = self._shared(var)
        self.constants[shared.buffer] = var.value
        return shared


class FusedEngine:
    """Raises `Unsupported` if the process cannot be fused: here, or at the latest in `prepare`."""

    name = "fused"
    most_marks = 4096

    def __init__(self, process: Process, varies: tuple[bool, ...], backend: Backend) -> None:
        self.backend, self.device, self.free_memory = backend, backend.device, backend.free_memory
        self.process, self.program = process, _program(process, self.most_marks)
        self._recording = functools.cache(functools.partial(Recording, self.program, backend, varies))
        self.compiled = functools.cache(lambda r, width: backend.compile(r.kernel, width))

    def prepare(self, batch: Batch) -> tuple[Recording, list[np.ndarray]]:
        """The kernel for a batch, not yet compiled, and the batch's leaves as that kernel reads them."""
        words = [Bytes.pack(leaf) for leaf in batch.leaves]
        leaves = [
            leaf if packed is None else packed for leaf, packed in zip(batch.leaves, words, strict=True)
        ]
        return self._recording(tuple(packed is not None for packed in words)), leaves

    def launch(self, batch: Batch, states: Sequence[np.ndarray] | None = None) -> "FusedLanes":
        return FusedLanes(self, batch, states)


class FusedLanes:
    def __init__(self, engine: FusedEngine, batch: Batch, states: Sequence[np.ndarray] | None) -> None:
        self.engine, self.shape, self.used = engine, batch.shape, math.prod(batch.shape)
        width = engine.backend.width(self.used)
        self.lanes = -(-self.used // width) * width
        sizes = [leaf.size for leaf in batch.leaves] + [
            self.lanes * leaf.size for leaf in engine.process.state
        ]
        if max(sizes) > _BUFFER_LIMIT:
            raise Unsupported(f"a batch with an array of {max(sizes):,} entries")
        where, leaves = engine.prepare(batch)
        machine = engine.compiled(where, width)(self.lanes)
        self.recording, self.machine = where, machine
        for buffer, array in (*zip(where.params, leaves, strict=True), *where.constants.items()):
            machine.write(buffer, array)
        machine.write(where.settings, self._per_lane(np.indices(batch.shape)[0]))
        machine.write(where.seeds, self._per_lane(np.broadcast_to(batch.seeds, batch.shape)))
        if states is None:
            self._run(np.zeros(1), fresh=True)
        else:
            for table, state in zip(where.kernel.kept, states, strict=True):
                machine.write(table, self._per_lane(state))

    def _per_lane(self, array: np.ndarray) -> np.ndarray:
        """From [settings, seeds, ...]. The lanes that pad the batch repeat its first ones."""
        return np.resize(array, (self.lanes, *array.shape[2:]))

    def _read(self, memory: Memory, shape: tuple[int, ...]) -> np.ndarray:
        return self.machine.read(memory)[: self.used * math.prod(shape)].reshape(*self.shape, *shape)

    def _run(self, marks: np.ndarray, fresh: bool = False) -> None:
        where, stride = self.recording, (len(marks) - 1) * self.engine.process.width
        values = fresh, stride, *padded_marks(marks, self.engine.most_marks)
        for buffer, value in zip((where.fresh, where.stride, where.marks, where.count), values, strict=True):
            self.machine.write(buffer, np.asarray(value))
        self.machine.reserve(where.records, self.lanes * max(stride, 1))
        self.machine.run()

    def advance(self, marks: np.ndarray) -> np.ndarray:
        self._run(marks)
        return self._read(self.recording.records, (len(marks) - 1, self.engine.process.width))

    def states(self) -> list[np.ndarray]:
        described = zip(self.recording.kernel.kept, self.engine.process.state, strict=True)
        return [self._read(table, leaf.shape).astype(leaf.dtype, copy=False) for table, leaf in described]
