"""Runs a kernel through Dr.Jit."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import drjit as dr
import numpy as np

from ...base import aligned_zeros
from ..code import Block, Memory
from ..kernel import Index, Kernel
from ..values import for_each
from .replay import Array, Replay, array_type

Result = TypeVar("Result")


@functools.cache
def _launcher() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "jaxagg-gpu")


def on_launcher(function: Callable[..., Result]) -> Callable[..., Result]:
    """Makes a function run on the one thread that uses Dr.Jit, whose flags belong to a thread."""

    def exactly(*args: Any) -> Result:
        dr.set_flag(dr.JitFlag.FastMath, False)  # it would fold inf × 0 to 0
        dr.set_flag(dr.JitFlag.OptimizeLoops, False)  # it would record each loop twice; lowering did its work
        return function(*args)

    return functools.wraps(function)(lambda *args: _launcher().submit(exactly, *args).result())


@dataclass(frozen=True)
class Gpu:
    """Attributes:
    module: `drjit.cuda`, or `drjit.llvm` to test this back end without a GPU.
    """

    module: Any
    device: str
    lane_bytes: int
    free_memory: int | None
    table_entries: int = 65_535  # Dr.Jit stores a local array's length in 16 bits

    def width(self, lanes: int) -> int:
        return 16

    def compile(self, kernel: Kernel, width: int) -> Callable[[int], "GpuMachine"]:
        homes = {table: Memory(table.dtype) for table in kernel.kept}
        ends = {table: Memory(table.dtype) for table in kernel.kept}
        return functools.partial(GpuMachine, self.module, _with_copies(kernel, homes, ends), homes, ends)


def _with_copies(kernel: Kernel, homes: dict[Memory, Memory], ends: dict[Memory, Memory]) -> Block:
    """The kernel's code, after loops that fill its kept tables from `homes` and before ones that save them.

    Dr.Jit loses writes to a buffer that the same kernel reads, so tables cannot stay in the device's memory.
    """
    before, after = Kernel(), Kernel()
    for table in kernel.kept:
        _copy(before, homes[table], table, table.size or 0)
        _copy(after, table, ends[table], table.size or 0)
    return before.body + kernel.body + after.body


def _copy(kernel: Kernel, source: Memory, target: Memory, size: int) -> None:
    def move(index: Index) -> None:
        there, here = ((kernel.lane if memory.size is None else 0, *index) for memory in (source, target))
        kernel.store(target, here, (1, size), kernel.load(source, there, (1, size)), kernel.true)

    for_each(kernel, [size], move)


class GpuMachine:
    @on_launcher
    def __init__(
        self, module: Any, code: Block, homes: dict[Memory, Memory], ends: dict[Memory, Memory], lanes: int
    ) -> None:
        self.module, self.code, self.homes, self.ends, self.lanes = module, code, homes, ends, lanes
        dr.flush_malloc_cache()  # Dr.Jit would keep the last batch's buffers, of every size that it had
        self.buffers: dict[Memory, Array] = {home: self._empty(table) for table, home in homes.items()}

    def _empty(self, memory: Memory, size: int = 0) -> Array:
        return dr.empty(array_type(self.module, memory.dtype), size or self.lanes * (memory.size or 0))

    @on_launcher
    def write(self, memory: Memory, array: np.ndarray) -> None:
        # Under LLVM Dr.Jit uses NumPy's memory as it is, and compiles another kernel if that is not aligned.
        copy = aligned_zeros(array.size, memory.dtype)
        copy.reshape(array.shape)[...] = array
        buffer = self.buffers[self.homes.get(memory, memory)] = array_type(self.module, memory.dtype)(copy)
        dr.make_opaque(buffer)  # a literal would be compiled in

    @on_launcher
    def reserve(self, buffer: Memory, size: int) -> None:
        self.buffers[buffer] = self._empty(buffer, size)

    @on_launcher
    def read(self, memory: Memory) -> np.ndarray:
        return self.buffers[self.homes.get(memory, memory)].numpy().copy()  # `.numpy()` may share memory

    @on_launcher
    def run(self) -> None:
        self.buffers |= {end: self._empty(table) for table, end in self.ends.items()}
        replay = Replay(self.module, self.lanes, self.buffers)
        for table in self.homes:
            replay.allocate(table)
        replay.block(self.code)
        dr.eval(list(self.buffers.values()))
        self.buffers |= {self.homes[table]: self.buffers.pop(end) for table, end in self.ends.items()}
