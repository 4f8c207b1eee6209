"""Compiles a kernel for this processor, and runs it on every core."""

import contextlib
import ctypes
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import llvmlite.binding as llvm
import numpy as np

from ... import cores
from ...base import aligned_zeros
from ..code import Memory
from ..kernel import Kernel
from .emitter import Emitter

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_uint32, ctypes.c_uint32)
_SCALAR_LANES = 3  # that take as long as one vector
_SHARES = 32  # for each core, so that none is left waiting long for the last


@functools.cache
def features() -> llvm.targets.FeatureMap:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_host_cpu_features()


@dataclass(frozen=True)
class Cpu:
    device: str = "cpu"
    free_memory: None = None
    table_entries: int = 2**26  # so that a vector's offsets fit in 32 bits
    lane_bytes: int = 1 << 30

    def width(self, lanes: int) -> int:
        """As many lanes as fill a register with 32-bit words, unless so few are faster one at a time."""
        full = 16 if features().get("avx512f") else 8
        return 1 if lanes <= _SCALAR_LANES * cores.count() else full

    def compile(self, kernel: Kernel, width: int) -> Callable[[int], "CpuMachine"]:
        return functools.partial(CpuMachine, Compiled(kernel, width))


def _flushing_subnormals() -> str:
    """`enter`, which calls `run`. On x86 it takes subnormal numbers, which can be slow, as 0. So does XLA."""
    lines = ["call void @run(i64 %addresses, i32 %first, i32 %end)"]
    if features().get("sse2"):
        lines = [
            "%mode = alloca i32",
            "%bytes = bitcast i32* %mode to i8*",
            "call void @llvm.x86.sse.stmxcsr(i8* %bytes)",
            "%usual = load i32, i32* %mode",
            "%flushing = or i32 %usual, u0x8040",
            "store i32 %flushing, i32* %mode",
            "call void @llvm.x86.sse.ldmxcsr(i8* %bytes)",
            *lines,
            "store i32 %usual, i32* %mode",
            "call void @llvm.x86.sse.ldmxcsr(i8* %bytes)",
        ]
    declared = [f"declare void @llvm.x86.sse.{way}mxcsr(i8*)" for way in ("st", "ld")]
    return "\n".join(
        ["", *declared, "define void @enter(i64 %addresses, i32 %first, i32 %end) {", *lines, "ret void }"]
    )


@contextlib.contextmanager
def _order_kept() -> Iterator[None]:
    """Turns off LLVM's scheduler, which would undo ours. The option is global, and Numba may want it on."""
    with contextlib.ExitStack() as stack:
        if llvm.llvm_version_info >= (15,):  # before that, an option could be set only once
            llvm.set_option("", "-enable-misched=false")
            stack.callback(llvm.set_option, "", "-enable-misched=true")
        yield


class Compiled:
    def __init__(self, kernel: Kernel, width: int) -> None:
        emitter, flags = (
            Emitter(kernel, width, width == 16 and features().get("avx512f", False)),
            features().flatten(),
        )
        self.width, self.kept, self.layouts, self.memories = (
            width,
            kernel.kept,
            emitter.layouts,
            emitter.memories,
        )
        target = llvm.Target.from_triple(llvm.get_process_triple())
        machine = target.create_target_machine(llvm.get_host_cpu_name(), flags, jit=True)
        module = llvm.parse_assembly(emitter.text + _flushing_subnormals())
        module.verify()
        self._code = llvm.create_mcjit_compiler(module, machine)
        with _order_kept():
            self._code.finalize_object()
        self.run = _SIGNATURE(self._code.get_function_address("enter"))


class CpuMachine:
    def __init__(self, compiled: Compiled, lanes: int) -> None:
        self.compiled, self.vectors = compiled, lanes // compiled.width
        self.arrays = {table: self._table(table, self.vectors) for table in compiled.kept}
        workers = range(min(cores.count(), self.vectors))
        self.scratch = [
            {t: self._table(t, 1) for t in compiled.layouts if t not in self.arrays} for _ in workers
        ]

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
        self.arrays[buffer] = aligned_zeros(size, buffer.dtype)

    def read(self, memory: Memory) -> np.ndarray:
        return self.arrays[memory] if memory.size is None else self._by_lane(memory).flatten()

    def run(self) -> None:
        step = math.ceil(self.vectors / (_SHARES * len(self.scratch)))
        shares = iter(range(0, self.vectors, step))

        def work(scratch: dict[Memory, np.ndarray]) -> None:
            arrays = self.arrays | scratch
            pointers = np.array([arrays[memory].ctypes.data for memory in self.compiled.memories], np.uint64)
            for first in shares:  # ctypes lets go of the interpreter during the call
                self.compiled.run(pointers.ctypes.data, first, min(first + step, self.vectors))

        list(cores.threads().map(work, self.scratch))
