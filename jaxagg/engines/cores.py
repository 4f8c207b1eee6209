"""The threads on which both engines use a CPU."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor


def count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def threads() -> ThreadPoolExecutor:
    return _threads_of(os.getpid())  # a forked process has none of its parent's


@functools.cache
def _threads_of(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count(), "jaxagg")
