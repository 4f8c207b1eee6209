"""What an engine is given, and what it offers."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from jax.extend import source_info_util

# JAX's records of where an operation was made, and of the calls around it, innermost first.
Source = tuple[Any, ...]
_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"
CACHE_LINE = 64


class Unsupported(Exception):
    """The fused engine cannot run this code, or cannot run here."""

    def __init__(self, what: str, source: Source = ()) -> None:
        self.what, self.source = what, source
        lines = (line for info in source for line in source_info_util.summarize(info, 99).splitlines()[::-1])
        line = next((line for line in lines if not line.startswith(_PACKAGE)), None)
        super().__init__(f"{what}, at {line}" if line else what)

    def at(self, source: Source) -> "Unsupported":
        """The same error with the user's line, unless it has one."""
        return self if self.source else Unsupported(self.what, source)


@dataclass(frozen=True)
class Batch:
    """Every one of some settings with every seed. Leaves that vary have a leading axis of settings."""

    leaves: Sequence[np.ndarray]
    settings: int
    seeds: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return self.settings, len(self.seeds)


class Lanes(Protocol):
    """A batch that is under way. Its states stay on the device between segments."""

    def advance(self, marks: np.ndarray) -> np.ndarray:
        """Runs from `marks[0]` on, and returns what was seen at the rest: [settings, seeds, marks−1, n]."""

    def states(self) -> list[np.ndarray]:
        """A copy of the leaves of the lanes' states, each [settings, seeds, ...]."""


class Engine(Protocol):
    """A process, compiled for batches in which certain leaves vary between settings."""

    name: str
    device: str
    most_marks: int  # in one call of `advance`, after the first
    free_memory: int | None  # bytes on an accelerator; None on the host

    def launch(self, batch: Batch, states: Sequence[np.ndarray] | None = None) -> Lanes:
        """Starts a batch, or takes it up from `states`."""


def padded_marks(marks: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The `marks` and `count` arguments of a segment, in shapes that never change."""
    return np.pad(marks.astype(np.int32), (0, most + 1 - len(marks))), np.array(len(marks) - 1, np.int32)


def aligned_zeros(size: int, dtype: np.dtype) -> np.ndarray:
    """A flat array that starts on a cache line."""
    raw = np.zeros(size * dtype.itemsize + CACHE_LINE, np.uint8)
    return raw[-raw.ctypes.data % CACHE_LINE :][: size * dtype.itemsize].view(dtype)
