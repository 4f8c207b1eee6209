"""Turns a kernel into a function that this processor can run."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator

import llvmlite.binding as llvm

from ..kernel import Kernel
from .emitter import Emitter

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_uint32, ctypes.c_uint32)
_ENTER = """
define void @enter(i64 %addresses, i32 %first, i32 %end) {
  call void @run(i64 %addresses, i32 %first, i32 %end)
  ret void
}"""
# Subnormal numbers can be very slow on x86, so there they count as 0 while the kernel runs, as in XLA.
_ENTER_ON_X86 = """
declare void @llvm.x86.sse.stmxcsr(ptr)
declare void @llvm.x86.sse.ldmxcsr(ptr)
define void @enter(i64 %addresses, i32 %first, i32 %end) {
  %mode = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %mode)
  %usual = load i32, ptr %mode
  %flushing = or i32 %usual, u0x8040
  store i32 %flushing, ptr %mode
  call void @llvm.x86.sse.ldmxcsr(ptr %mode)
  call void @run(i64 %addresses, i32 %first, i32 %end)
  store i32 %usual, ptr %mode
  call void @llvm.x86.sse.ldmxcsr(ptr %mode)
  ret void
}"""


@functools.cache
def features() -> llvm.targets.FeatureMap:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_host_cpu_features()


def has_avx512() -> bool:
    return features().get("avx512f", False)


class Compiled:
    """Attributes:
    run: Takes the address of the addresses of `memories`, and a range of vectors.
    """

    def __init__(self, kernel: Kernel, width: int) -> None:
        emitter = Emitter(kernel, width, permutes=has_avx512() and width == 16)
        self.width, self.kept = width, kernel.kept
        self.layouts, self.memories = emitter.layouts, emitter.memories
        target = llvm.Target.from_triple(llvm.get_process_triple())
        machine = target.create_target_machine(llvm.get_host_cpu_name(), features().flatten(), jit=True)
        # LLVM's optimiser is not run. Recording has done its work, so it would only take time.
        module = llvm.parse_assembly(emitter.text + (_ENTER_ON_X86 if features().get("sse2") else _ENTER))
        module.verify()
        self._code = llvm.create_mcjit_compiler(module, machine)
        with _order_kept():
            self._code.finalize_object()
        self.run = _SIGNATURE(self._code.get_function_address("enter"))


@contextlib.contextmanager
def _order_kept() -> Iterator[None]:
    """Turns off LLVM's scheduler, which would undo ours. The option is global, and Numba may want it on."""
    llvm.set_option("", "-enable-misched=false")
    try:
        yield
    finally:
        llvm.set_option("", "-enable-misched=true")
