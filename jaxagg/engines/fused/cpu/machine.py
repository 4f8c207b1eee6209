"""Holds a batch's memory, and runs a compiled kernel over it on every core."""

import contextlib
import functools
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import psutil

from ... import cores
from ...base import aligned_zeros
from ..code import Memory
from ..kernel import Kernel
from .compiler import Compiled, has_avx512
from .transfers import OVERREAD_BYTES

_SCALAR_LANES = 3  # that take as long as one vector
_SHARES = 32  # for each core, so that none is left waiting long for the last


@dataclass(frozen=True)
class Cpu:
    device: str = "cpu"
    free_memory: None = None
    table_entries: int = 2**26  # so that a vector's offsets fit in 32 bits
    lane_bytes: int = 1 << 30

    def width(self, lanes: int) -> int:
        """As many lanes as fill a register with 32-bit words, unless so few are faster one at a time."""
        return 1 if lanes <= _SCALAR_LANES * cores.count() else 16 if has_avx512() else 8

    def compile(self, kernel: Kernel, width: int) -> Callable[[int], "CpuMachine"]:
        return functools.partial(CpuMachine, Compiled(kernel, width))


class CpuMachine:
    """Attributes:
    arrays: The buffers, and every vector's kept tables, which the kernel updates where they lie.
    scratch: For each thread, the other tables of one vector.
    """

    def __init__(self, compiled: Compiled, lanes: int) -> None:
        self.compiled, self.vectors = compiled, lanes // compiled.width
        self.arrays = {table: self._table(table, self.vectors) for table in compiled.kept}
        passing = [table for table in compiled.layouts if table not in self.arrays]
        each = sum(compiled.layouts[table].span * table.dtype.itemsize for table in passing)
        fitting = psutil.virtual_memory().available // (2 * each + 1)
        threads = range(max(min(cores.count(), self.vectors, fitting), 1))
        self.scratch = [{table: self._table(table, 1) for table in passing} for _ in threads]

    def _table(self, table: Memory, vectors: int) -> np.ndarray:
        return aligned_zeros(vectors * self.compiled.layouts[table].span, table.dtype)

    def _by_lane(self, table: Memory) -> np.ndarray:
        return self.compiled.layouts[table].view(self.arrays[table], self.compiled.width, table.size or 0)

    def write(self, memory: Memory, array: np.ndarray) -> None:
        if memory.size is None:
            self.reserve(memory, array.size)
        target = self.arrays[memory] if memory.size is None else self._by_lane(memory)
        target[...] = array.reshape(target.shape)

    def reserve(self, buffer: Memory, size: int) -> None:
        self.arrays[buffer] = aligned_zeros(size + OVERREAD_BYTES // buffer.dtype.itemsize, buffer.dtype)[
            :size
        ]

    def read(self, memory: Memory) -> np.ndarray:
        return self.arrays[memory] if memory.size is None else self._by_lane(memory).flatten()

    def run(self) -> None:
        step = math.ceil(self.vectors / (_SHARES * len(self.scratch)))
        shares = deque((first, min(first + step, self.vectors)) for first in range(0, self.vectors, step))

        def work(scratch: dict[Memory, np.ndarray]) -> None:
            arrays = self.arrays | scratch
            addresses = np.array([arrays[memory].ctypes.data for memory in self.compiled.memories], np.uint64)
            with contextlib.suppress(IndexError):  # no share is left
                while True:  # ctypes lets other threads run during the call
                    self.compiled.run(addresses.ctypes.data, *shares.popleft())

        list(cores.threads().map(work, self.scratch))
