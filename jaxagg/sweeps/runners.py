"""Running jobs to their ends: one after another in this process, or on an executor's workers."""

import concurrent.futures
import dataclasses
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from ..results.pieces import Piece
from .checkpoints import Saver
from .describe import own_code
from .stepping import Job, Stepper, run_for

with warnings.catch_warnings(action="ignore"):  # in a notebook without widgets it warns, and draws in text
    from tqdm.auto import tqdm

_TASK_SECONDS = 20.0  # the most work that is lost with a worker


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
    while jobs:
        stepper = Stepper(jobs.popleft())
        while True:
            report(stepper.segment() * stepper.piece.lanes)
            if stepper.piece.finished:
                break
            if saver and saver.due:
                saver.write(stepper.snapshot())
                saver.release()
        piece = stepper.snapshot()
        del stepper  # its buffers, before the next batch takes as much again
        if saver:
            saver.write(piece)
            saver.release()
        yield piece


class Workers:
    """A Dask client, or any `concurrent.futures.Executor`."""

    def __init__(self, executor: Any) -> None:
        if not hasattr(executor, "submit"):
            raise TypeError(f"executor must be a dask.distributed.Client or an Executor, not {executor!r}")
        is_dask = hasattr(executor, "get_executor")
        self.executor = executor.get_executor(pure=False) if is_dask else executor
        self.count: Callable[[], int] = (lambda: max(len(executor.nthreads()), 1)) if is_dask else (lambda: 4)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.executor.submit(function, *arguments).result()

    def run(self, jobs: deque[Job], saver: Saver | None, report: Callable[[int], Any]) -> Iterator[Piece]:
        """Like `run_here`. A task runs a piece for a while and hands it back to be saved."""
        seconds = min(_TASK_SECONDS, saver.every) if saver else _TASK_SECONDS
        running: dict[concurrent.futures.Future[Piece], tuple[Job, int]] = {}
        try:
            while jobs or running:
                while jobs and len(running) < 2 * self.count():
                    job = jobs.popleft()
                    sent = dataclasses.replace(job, group=job.group.subset(job.piece.settings))
                    task = self.executor.submit(run_for, sent, seconds, own_code([job.group]))
                    running[task] = job, job.piece.done
                for future in concurrent.futures.wait(running, 0.25, concurrent.futures.FIRST_COMPLETED).done:
                    (job, before), piece = running.pop(future), future.result()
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
