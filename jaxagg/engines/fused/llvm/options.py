"""LLVM's options, which belong to the whole process."""

import contextlib
import threading
from collections.abc import Iterator

import llvmlite.binding as llvm

_CHANGING = threading.Lock()


@contextlib.contextmanager
def switched(option: str, on: bool) -> Iterator[None]:
    """Departs from an option's default for one compilation. Numba shares LLVM, and may want the default."""
    with _CHANGING:
        llvm.set_option("", f"-{option}={int(on)}")
        try:
            yield
        finally:
            llvm.set_option("", f"-{option}={int(not on)}")
