"""Short runs that come before a kernel's first real one on a card: to check its bits, and to time it.

They are made inside XLA's callback, since under a user's `jit` that is the only place where the inputs have
values. They borrow the memory of a launch that starts its lanes afresh, and so disturb nothing.
"""

import functools
import math
import time
from collections.abc import Callable

import numpy as np

from ..operation import Operation
from ..recording import control
from ..target import Call, Executable
from .driver import Stream
from .function import Function

CHECK_SECONDS = 0.02  # on the CPU
TIMING_SECONDS = 0.03  # for each number of threads
_MOST_TIMING_SECONDS = 3
_CHECKED_GROUPS = 2
_LONGEST = 1024  # episodes or steps


class Trials:
    """Trial runs of one function, in the memory of one call."""

    def __init__(self, executable: Executable, function: Function, stream: Stream, call: Call) -> None:
        self.executable, self.function, self.stream, self.call = executable, function, stream, call

    def _run(self, lanes: int, threads: int, length: int) -> None:
        call = self.call
        self.stream.upload(call.spare_control, control([0, length], starts=True))
        trial = call._replace(inputs=[*call.inputs[:-1], call.spare_control])
        self.function.launch(self.stream, trial, lanes, threads)
        self.stream.wait()

    def agrees_with(self, reference: Executable) -> bool:
        """Whether a few lanes end a short run with the records and tables that `reference` gives on a CPU."""
        ours, stream, call = self.executable, self.stream, self.call
        groups = min(_CHECKED_GROUPS, call.slots)
        lanes = groups * ours.width
        entries = lanes * ours.recording.process.width
        inputs = [*map(stream.download, call.inputs[:-2]), stream.download(call.inputs[-2], lanes)]
        on_cpu = Operation.sized(reference, lanes, entries, keeps=True).on_host

        @functools.lru_cache(1)
        def run_on_cpu(length: int) -> tuple[np.ndarray, np.ndarray]:
            return on_cpu([*inputs, control([0, length], starts=True)])

        length = _length_that_takes(CHECK_SECONDS, run_on_cpu)
        self._run(lanes, lanes, length)
        state, (expected_state, expected_records) = stream.download(call.state, groups), run_on_cpu(length)
        return _same_bits(stream.download(call.records, entries), expected_records) and all(
            _same_bits(ours.kept.view(state, table), reference.kept.view(expected_state, table))
            for table in ours.kept.layouts
        )

    def fastest_threads(self) -> int:
        """The number of resident lanes at which the call's lanes run fastest.

        More of them hide more waiting, and fewer keep their tables in the cache. No result depends on it.
        """
        width, lanes = self.executable.width, self.call.lanes
        groups, candidates = lanes // width, list[int]()
        turns = math.ceil(groups / self.call.slots)  # so that every thread has as many lanes to run
        while not candidates or candidates[-1] >= 2 * self.function.least_threads:
            candidates.append(width * math.ceil(groups / turns))
            turns *= 2
        if len(candidates) == 1:
            return candidates[0]
        length = _length_that_takes(TIMING_SECONDS, functools.partial(self._run, lanes, candidates[0]))
        best, deadline = (math.inf, candidates[0]), time.monotonic() + _MOST_TIMING_SECONDS
        for threads in candidates:
            seconds = _seconds(functools.partial(self._run, lanes, threads), length)
            best = min(best, (seconds, threads))
            if seconds > 1.5 * best[0] or time.monotonic() > deadline:  # fewer still would be slower still
                break
        return best[1]


def _seconds(run: Callable[[int], object], length: int) -> float:
    started = time.perf_counter()
    run(length)
    return time.perf_counter() - started


def _length_that_takes(seconds: float, run: Callable[[int], object]) -> int:
    """The length of a run that takes at least that much longer than the shortest, unless that is slow."""
    length, fixed = 2, _seconds(run, 1)
    if fixed > _MOST_TIMING_SECONDS / 10:
        return 1
    while length < _LONGEST and _seconds(run, length) < fixed + seconds:
        length *= 2
    return length


def _same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    """Processors differ in the bits that they give a NaN, so any two count as the same."""
    a, b, bits = a.ravel(), b.ravel(), f"u{a.itemsize}"
    return bool(((a.view(bits) == b.view(bits)) | ((a != a) & (b != b))).all())
