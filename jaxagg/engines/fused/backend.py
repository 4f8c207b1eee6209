"""What the fused engine asks of a back end, and the choice of one."""

import contextlib
import functools
import importlib
import io
from collections.abc import Callable, Hashable
from typing import Any, Protocol

import jax
import numpy as np

from .code import Memory
from .cpu.machine import Cpu
from .kernel import Kernel


class Machine(Protocol):
    """A compiled kernel, with the memory for one batch. A kept table is read and written as [lanes, size]."""

    def write(self, memory: Memory, array: np.ndarray) -> None: ...

    def reserve(self, buffer: Memory, size: int) -> None:
        """Gives a buffer new memory, for the kernel to write."""

    def read(self, memory: Memory) -> np.ndarray:
        """A flat array that later calls leave alone."""

    def run(self) -> None: ...


class Backend(Hashable, Protocol):
    @property
    def device(self) -> str: ...

    @property
    def free_memory(self) -> int | None:
        """Bytes for buffers on a GPU."""

    @property
    def table_entries(self) -> int:
        """The most in one table of one lane."""

    @property
    def lane_bytes(self) -> int:
        """The most in all the tables of one lane."""

    def width(self, lanes: int) -> int:
        """A batch is padded to a multiple of this many lanes."""

    def compile(self, kernel: Kernel, width: int) -> Callable[[int], Machine]:
        """A function from the padded number of lanes to a machine."""


def find_backend() -> Backend:
    """CUDA where JAX runs on an NVIDIA GPU that Dr.Jit can use, and otherwise the CPU."""
    device = jax.local_devices()[0]
    if "cuda" in device.client.platform_version.lower():
        dr = import_drjit()
        if dr.has_backend(dr.JitBackend.CUDA):
            return _cuda(device)
    return Cpu()


@functools.cache
def import_drjit() -> Any:
    # The import prints a long warning about a missing libLLVM, which only Dr.Jit's own CPU code needs.
    with contextlib.redirect_stderr(io.StringIO()), contextlib.redirect_stdout(io.StringIO()):
        return importlib.import_module("drjit")


def _cuda(device: Any) -> Backend:
    from .gpu.machine import Gpu

    # JAX's pool takes three quarters of the card by default, and leaves a third as much again. Half of that
    # goes to buffers and half to local memory, which CUDA reserves for every thread that could be resident.
    half = (device.memory_stats() or {}).get("bytes_limit", 0) // 6
    lane_bytes = min(half // (device.core_count * 2048), 500 << 10)
    return Gpu(importlib.import_module("drjit.cuda"), device.device_kind, lane_bytes, half)
