"""Launches fused kernels over a batch of lanes."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from ..base import Batch, Unsupported, padded_marks
from ..process import Process
from .backend import Backend
from .code import Memory
from .recording import Recording, program_of
from .values import Bytes

_BUFFER_LIMIT = 2**31 - 1  # offsets are 32-bit


class FusedEngine:
    """Raises `Unsupported` if the process cannot be fused: here, or at the latest in `prepare`."""

    name = "fused"
    most_marks = 4096

    def __init__(self, process: Process, varies: tuple[bool, ...], backend: Backend) -> None:
        self.backend, self.device, self.free_memory = backend, backend.device, backend.free_memory
        self.process, program = process, program_of(process, self.most_marks)
        self._recording = functools.cache(functools.partial(Recording, program, backend, varies))
        self.compiled = functools.cache(backend.compile)

    def prepare(self, batch: Batch) -> tuple[Recording, list[np.ndarray]]:
        """The kernel for a batch, not yet compiled, and the batch's leaves as that kernel reads them."""
        words = [Bytes.pack(leaf) for leaf in batch.leaves]
        leaves = [leaf if w is None else w for leaf, w in zip(batch.leaves, words, strict=True)]
        return self._recording(tuple(w is not None for w in words)), leaves

    def launch(self, batch: Batch, states: Sequence[np.ndarray] | None = None) -> "FusedLanes":
        return FusedLanes(self, batch, states)


class FusedLanes:
    def __init__(self, engine: FusedEngine, batch: Batch, states: Sequence[np.ndarray] | None) -> None:
        self.engine, self.shape, self.used = engine, batch.shape, math.prod(batch.shape)
        width = engine.backend.width(self.used)
        self.lanes = -(-self.used // width) * width
        sizes = [leaf.size for leaf in batch.leaves] + [self.lanes * x.size for x in engine.process.state]
        if max(sizes) > _BUFFER_LIMIT:
            raise Unsupported(f"a batch with an array of {max(sizes):,} entries")
        where, leaves = engine.prepare(batch)
        machine = engine.compiled(where.kernel, width)(self.lanes)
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
        if self.lanes * stride > _BUFFER_LIMIT:
            raise ValueError(f"a batch of {self.used:,} lanes cannot record so much; lower batch_lanes")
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
