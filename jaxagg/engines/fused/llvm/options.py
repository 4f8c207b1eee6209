"""LLVM's options, which belong to the whole process."""

import contextlib
import threading
from collections.abc import Iterator

import llvmlite.binding as llvm

_CHANGING = threading.Lock()


@contextlib.contextmanager
def code_as_written() -> Iterator[None]:
    """Turns off two of LLVM's passes for one compilation. Numba shares LLVM, and may want them on.

    Its scheduler would undo ours. Its strength reduction would give each of Threefry's sums a counter of its
    own, which adds 30 instructions to a step.
    """
    with _CHANGING:
        llvm.set_option("", "-enable-misched=false")
        llvm.set_option("", "-disable-lsr=true")
        try:
            yield
        finally:
            llvm.set_option("", "-enable-misched=true")
            llvm.set_option("", "-disable-lsr=false")
