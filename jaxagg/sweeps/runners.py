"""Running jobs to their ends: one after another in this process, or on an executor's workers."""

import concurrent.futures
import dataclasses
import math
import os
import sys
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from ..engines import host
from ..results.pieces import Piece
from .checkpoints import Saver
from .describe import own_code
from .stepping import Job, Stepper, run_for

with warnings.catch_warnings(action="ignore"):  # in a notebook without widgets it warns, and draws in text
    from tqdm.auto import tqdm

_TASK_SECONDS = 20.0  # the most work that is lost with a worker
_MODULE_ID = uuid.uuid4()  # processes on two machines may have the same number


def progress_bar(total: int, done: int, wanted: bool | None) -> tqdm:
    """By default it appears after a second, in a terminal or a notebook."""
    shown = wanted if wanted is not None else sys.stderr.isatty() or "ipykernel" in sys.modules
    layout = "{percentage:3.0f}%|{bar}| {elapsed} so far, {remaining} left"
    return tqdm(
        total=total,
        initial=done,
        disable=not shown,
        delay=0 if wanted else 1,
        bar_format=layout,
        smoothing=0.1,
    )


def run_here(jobs: deque[Job], saver: Saver | None, report: Callable[[int], Any]) -> Iterator[Piece]:
    """Yields each finished piece. `report` gets each segment's episodes or steps, summed over lanes."""
    failed: dict[int, int] = {}  # for each group, the fewest lanes that have not fitted in memory
    while jobs:
        job = jobs.popleft()
        if job.piece.lanes >= failed.get(id(job.group), math.inf):
            _halve(job, jobs, saver)
            continue
        try:
            piece = _run_to_end(job, saver, report)
        except MemoryError as error:
            _check_divisible(job, error)
            failed[id(job.group)] = job.piece.lanes
            jobs.appendleft(job)
            continue
        if saver:
            saver.write(piece)
            saver.release()
        yield piece


def _run_to_end(job: Job, saver: Saver | None, report: Callable[[int], Any]) -> Piece:
    """The finished piece. Meanwhile the job holds the last one that was saved, from which to try again."""
    stepper = Stepper(job)
    try:
        while True:
            report(stepper.segment() * stepper.piece.lanes)
            if stepper.piece.finished:
                return stepper.snapshot()
            if saver and saver.due:
                job.piece = stepper.snapshot()
                saver.write(job.piece)
                saver.release()
    except MemoryError:
        report((job.piece.done - stepper.piece.done) * stepper.piece.lanes)
        raise


def _check_divisible(job: Job, error: MemoryError) -> None:
    if job.piece.lanes == 1:
        raise MemoryError(
            f"not even one lane fits in the memory that is left ({error}). Use fewer cells or a smaller "
            "model. On a GPU, close other programs that use it, or raise XLA_PYTHON_CLIENT_MEM_FRACTION"
        ) from None


def _halve(job: Job, jobs: deque[Job], saver: Saver | None) -> None:
    """Puts a job back as two smaller ones. A checkpoint that holds its piece gets the halves instead."""
    halves = job.piece.halves()
    if saver and job.piece.done:
        saver.write(*halves)
    jobs.extendleft(dataclasses.replace(job, piece=half) for half in reversed(halves))


def _process_id() -> tuple[uuid.UUID, int]:
    return _MODULE_ID, os.getpid()


class Workers:
    """A Dask client, or any `concurrent.futures.Executor`."""

    def __init__(self, executor: Any) -> None:
        if not hasattr(executor, "submit"):
            raise TypeError(f"executor must be a dask.distributed.Client or an Executor, not {executor!r}")
        self.client = executor if hasattr(executor, "get_executor") else None
        self.executor = executor if self.client is None else executor.get_executor(pure=False)

    def tasks(self) -> int:
        """The number of tasks to have out at once."""
        if self.client is not None:  # each of Dask's workers fetches a task while it runs another
            return 2 * max(len(self.client.nthreads()), 1)
        # `Executor` has no way to ask. Python's and loky's pools use the first name, and mpi4py the second.
        sizes = (
            getattr(self.executor, name, None) for name in ("_max_workers", "num_workers", "max_workers")
        )
        return next(filter(None, sizes), host.cores())

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.executor.submit(function, *arguments).result()

    def check_in_this_process(self) -> None:
        """Raises unless the workers are this process's own threads, which are sure to share a callback."""
        if self.client is not None or self.call(_process_id) != _process_id():
            raise ValueError(
                "your own code has a callback, which cannot be compared with a worker's copy. If the workers "
                "have the same code and values, pass checkpoint=ja.Checkpoint(path, trust_code=True)"
            )

    def run(self, jobs: deque[Job], saver: Saver | None, report: Callable[[int], Any]) -> Iterator[Piece]:
        """Like `run_here`. A task runs a piece for a while and hands it back to be saved."""
        seconds = min(_TASK_SECONDS, saver.every) if saver else _TASK_SECONDS
        running: dict[concurrent.futures.Future[Piece], tuple[Job, int]] = {}
        try:
            while jobs or running:
                while jobs and len(running) < self.tasks():
                    job = jobs.popleft()
                    sent = dataclasses.replace(job, group=job.group.subset(job.piece.settings))
                    task = self.executor.submit(run_for, sent, seconds, own_code([job.group]))
                    running[task] = job, job.piece.done
                for future in concurrent.futures.wait(running, 0.25, concurrent.futures.FIRST_COMPLETED).done:
                    job, before = running.pop(future)
                    try:
                        piece = future.result()
                    except MemoryError as error:
                        _check_divisible(job, error)
                        _halve(job, jobs, saver)
                        continue
                    report((piece.done - before) * piece.lanes)
                    if saver:
                        saver.write(piece)
                    if piece.finished:
                        yield piece
                    else:
                        jobs.appendleft(dataclasses.replace(job, piece=piece))
                if saver:
                    saver.release()
        finally:
            for future in running:
                future.cancel()
