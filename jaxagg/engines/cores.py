"""The threads on which both engines use a CPU."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor


def count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count(), "jaxagg")
