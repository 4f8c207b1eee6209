"""Running one piece, in segments short enough for progress, Ctrl-C and checkpoints."""

import dataclasses
import time
import weakref
from dataclasses import dataclass

import numpy as np

from ..engines.base import Engine
from ..results.pieces import Piece
from ..results.store import CheckpointError
from ..rollout import guards
from .describe import own_code, versions
from .groups import Group, scan_engine

SEGMENT_SECONDS = 0.6  # a kernel cannot be interrupted, and on a GPU each segment takes about 10 ms to replay
_FEW_LANES = 64  # fewer than this take no less time
# Episodes or steps a second, times lanes, that each engine last reached.
_PACE: weakref.WeakKeyDictionary[Engine, float] = weakref.WeakKeyDictionary()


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
    engine: str
    labels: list[str]
    keep_states: bool
    summarise: bool


class Stepper:
    def __init__(self, job: Job) -> None:
        self.job, self.engine = job, job.group.engine(job.engine)
        self.piece = piece = job.piece.on_grid(job.piece.times)
        self.batch = job.group.batch(piece.settings, piece.seeds)
        expected = [((*self.batch.shape, *leaf.shape), leaf.dtype) for leaf in job.group.process.state]
        if piece.done and [(leaf.shape, leaf.dtype) for leaf in piece.states or ()] != expected:
            raise CheckpointError("the checkpoint's lane states do not fit this learner and environment")
        self.lanes, piece.states = self.engine.launch(self.batch, piece.states), None
        entry = {"engine": self.engine.name, "device": self.engine.device, "versions": versions()}
        piece.provenance = piece.provenance + [entry] * (entry not in piece.provenance)

    @property
    def pace(self) -> float:
        """Episodes or steps a second, as last measured; 0 before the first segment."""
        return _PACE.get(self.engine, 0) / max(self.piece.lanes, _FEW_LANES)

    def segment(self, seconds: float = SEGMENT_SECONDS) -> int:
        """Runs for about that long, and returns the episodes or steps run."""
        piece, begin = self.piece, self.piece.done
        first = int(piece.times.searchsorted(begin, "right"))
        ahead = piece.times[first : first + self.engine.most_marks]
        end = min(begin + max(int(self.pace * seconds), 1), int(ahead[-1]))
        saved = ahead[ahead <= end]
        started = time.perf_counter()
        records = self.lanes.advance(np.append(begin, np.union1d(saved, end)))
        pace = (end - begin) / (time.perf_counter() - started)
        # A short last segment is mostly overhead.
        if pace > self.pace or end - begin >= self.pace * seconds / 2:
            _PACE[self.engine] = pace * max(piece.lanes, _FEW_LANES)
        self._check(records[:, :, -1], end)
        piece.curves[:, :, first : first + len(saved)], piece.done = records[:, :, : len(saved), :2], end
        return end - begin

    def _check(self, last: np.ndarray, end: int) -> None:
        faults, overflowed = last[..., 2].astype(int), ~np.isfinite(last).all(-1)
        for row, column in np.argwhere((faults != 0) | overflowed)[:1]:
            cause = (
                guards.explain(faults[row, column])
                if faults[row, column]
                else "regret or reward is not finite"
            )
            unit = "step" if self.job.group.first.env.horizon is None else "episode"
            place = ", ".join(filter(None, [self.job.labels[row], f"seed {self.piece.seeds[column]}"]))
            raise LaneFault(f"{cause} (by {unit} {end:,}; {place})")

    def snapshot(self) -> Piece:
        """The piece as it stands: with states if it may run on, and in its final form if it has finished."""
        job, piece = self.job, dataclasses.replace(self.piece)
        runs_on = job.keep_states or not piece.finished
        states = self.lanes.states() if runs_on or job.group.record else None
        if piece.finished and job.group.record:
            piece.outputs = (
                scan_engine(job.group.process, job.group.varies).launch(self.batch, states).outputs()
            )
        piece.states = states if runs_on else None
        return piece.summarised() if job.summarise and not runs_on else piece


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
