"""Running one piece, in segments short enough for progress, Ctrl-C and checkpoints."""

import contextlib
import dataclasses
import time
import weakref
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..engines.base import Engine, Unsupported
from ..results.pieces import Piece
from ..results.store import CheckpointError
from ..rollout import guards
from .describe import own_code, versions
from .groups import Group
from .placement import Placement, output_engine

SEGMENT_SECONDS = 0.6  # a kernel cannot be interrupted
_WORK_PER_OVERHEAD = 4  # segments grow past that time rather than spend over a fifth of it on fixed costs
# For each engine, the episodes or steps a second that it last reached, and with how many lanes.
_PACE: weakref.WeakKeyDictionary[Engine, tuple[float, int]] = weakref.WeakKeyDictionary()


class LaneFault(RuntimeError):
    """Users' code gave a value that would have made the result wrong."""


@dataclass
class Job:
    """A piece, with all that is needed to run it, here or in another process.

    Attributes:
        labels: Each setting's place on the axes, for messages.
        keep_states: Whether the finished piece keeps its lanes' states, so that it can be extended.
        summarise: Whether it keeps summaries in place of curves.
    """

    piece: Piece
    group: Group
    placement: Placement
    labels: dict[int, str]
    keep_states: bool
    summarise: bool


class Stepper:
    """A job that is under way. The job's own piece stays as it was, so that it can be run again.

    Attributes:
        overhead: The seconds that a segment takes however short it is, once that has had to be measured.
    """

    def __init__(self, job: Job) -> None:
        self.job, self.engine, self.overhead = job, job.placement.engine(job.group), 0.0
        self.piece = piece = dataclasses.replace(job.piece.on_grid(job.piece.times), states=None)
        self.batch, states = job.group.batch(piece.settings, piece.seeds), job.piece.states
        expected = [((*self.batch.shape, *leaf.shape), leaf.dtype) for leaf in job.group.process.state]
        if piece.done and [(leaf.shape, leaf.dtype) for leaf in states or ()] != expected:
            raise CheckpointError("the checkpoint's lane states do not fit this learner and environment")
        with _explaining_refusals():
            self.lanes = self.engine.launch(self.batch, states)
        entry = {"engine": self.engine.name, "device": self.engine.device, "versions": versions()}
        piece.provenance = piece.provenance + [entry] * (entry not in piece.provenance)

    @property
    def pace(self) -> float:
        """Episodes or steps a second, less the overhead, as last measured; 0 before the first segment."""
        pace, lanes = _PACE.get(self.engine, (0.0, 1))
        return pace * min(lanes / self.piece.lanes, 1)  # on a GPU, fewer lanes may be no faster

    def segment(self, seconds: float = SEGMENT_SECONDS) -> int:
        """Runs for about that long, and returns the episodes or steps run."""
        piece, begin = self.piece, self.piece.done
        first = int(piece.times.searchsorted(begin, "right"))
        ahead = piece.times[first : first + self.engine.most_marks]
        wanted = max(int(self.pace * max(seconds, _WORK_PER_OVERHEAD * self.overhead)), 1)
        end = min(begin + wanted, int(ahead[-1]))
        saved = ahead[ahead <= end]
        records, taken = self._timed(np.append(begin, np.union1d(saved, end)))
        self._check(records[:, :, -1], end)
        piece.curves[:, :, first : first + len(saved)], piece.done = records[:, :, : len(saved), :2], end
        if wanted == 1 and taken > seconds / _WORK_PER_OVERHEAD and not piece.finished:
            # Only a segment with no work in it can tell a slow episode from a high fixed cost.
            self.overhead = min(self._timed(np.array([end]))[1] for _ in range(2))
        pace = (end - begin) / max(taken - self.overhead, taken / 10)
        if pace > self.pace or end - begin >= wanted / 2:  # a short last segment says little
            _PACE[self.engine] = pace, piece.lanes
        return end - begin

    def _timed(self, marks: np.ndarray) -> tuple[np.ndarray, float]:
        started = time.perf_counter()
        with _explaining_refusals():
            return self.lanes.advance(marks), time.perf_counter() - started

    def _check(self, last: np.ndarray, end: int) -> None:
        faults, overflowed = last[..., 2].astype(int), ~np.isfinite(last).all(-1)
        for row, column in np.argwhere((faults != 0) | overflowed)[:1]:
            cause = (
                guards.explain(faults[row, column])
                if faults[row, column]
                else "regret or reward is not finite"
            )
            unit = "step" if self.job.group.first.env.horizon is None else "episode"
            label = self.job.labels[self.piece.settings[row]]
            place = ", ".join(filter(None, [label, f"seed {self.piece.seeds[column]}"]))
            raise LaneFault(f"{cause} (by {unit} {end:,}; {place})")

    def snapshot(self) -> Piece:
        """The piece as it stands: with states if it may run on, and in its final form if it has finished."""
        job, piece = self.job, dataclasses.replace(self.piece)
        runs_on = job.keep_states or not piece.finished
        states = self.lanes.states() if runs_on or job.group.record else []
        if piece.finished and job.group.record:
            piece.outputs = output_engine(job.group).outputs(self.batch, states)
        piece.states = states if runs_on else None
        return piece.summarised() if job.summarise and not runs_on else piece


@contextlib.contextmanager
def _explaining_refusals() -> Iterator[None]:
    """Words a refusal that comes too late for "auto" to choose another engine."""
    try:
        yield
    except Unsupported as error:
        remedy = 'Run it again with engine="scan"; a checkpoint keeps what it has saved'
        raise RuntimeError(f"the fused engine cannot handle {error}. {remedy}") from None


def run_for(job: Job, seconds: float, code: tuple[str, str] | None) -> Piece:
    """Runs a piece on a worker for about that long, or to its end. `code` is the client's `own_code`."""
    if (here := own_code([job.group])) != code:
        if here and code and here[1] != code[1]:
            raise RuntimeError(
                f"your own code cannot be compared between this process ({code[1]}) "
                f"and a worker ({here[1]}). Install the same versions on both"
            )
        raise RuntimeError(
            "your own code, or a value that it reads, is not the same on a worker as in this process. "
            "Give the workers the same modules, and restart them"
        )
    stepper, deadline = Stepper(job), time.monotonic() + seconds
    stepper.segment()
    while not stepper.piece.finished and time.monotonic() < deadline:
        stepper.segment()
    return stepper.snapshot()
