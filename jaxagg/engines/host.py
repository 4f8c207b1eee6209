"""The cores and memory that this process may use, and the threads on which both engines use a CPU."""

import functools
import math
import os
from concurrent.futures import ThreadPoolExecutor

import proclimits
import psutil


def cores() -> int:
    """The number of cores, within the limits of a container or a Slurm job."""
    limits = [
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        _limits().cpu_limit,
        _slurm("CPUS_PER_TASK"),
    ]
    return math.ceil(min(filter(None, limits), default=1))


def free_memory() -> int:
    """The bytes that can still be allocated, within the limits of a container or a Slurm job."""
    free = [psutil.virtual_memory().available]
    if _limits().memory_budget and (budget := proclimits.get_memory_budget()):
        free.append(budget.available)
    # Some clusters set no control group, and kill a job whose resident memory they find too large.
    if mebibytes := _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * _slurm("CPUS_ON_NODE"):
        free.append((mebibytes << 20) - psutil.Process().memory_info().rss)
    return max(min(free), 0)


@functools.cache
def _limits() -> proclimits.Snapshot:
    """The limits of this process's control groups. Reading them takes as long as a short run."""
    return proclimits.snapshot()


def _slurm(name: str) -> int:
    """One of the numbers that Slurm gives a job, or 0 if it gave none."""
    text = os.environ.get(f"SLURM_{name}", "")
    return int(text) if text.isdecimal() else 0


def threads(engine: str) -> ThreadPoolExecutor:
    """A thread for each core. Each engine has its own, since scan's wait for XLA, which waits for kernels."""
    return _threads_of(engine, os.getpid())  # a forked process has none of its parent's


@functools.cache
def _threads_of(engine: str, process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores(), f"jaxagg-{engine}")
