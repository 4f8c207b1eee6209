"""Taking up a checkpoint: whether it holds this experiment, and when it is written."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .. import checks
from ..results.header import OTHER_SPLIT, Header
from ..results.pieces import Piece
from ..results.store import CheckpointError, Store, StoredRun

KEPT_STATES_BYTES = 256 << 20


@dataclass(frozen=True)
class Checkpoint:
    """Where and how a run saves its progress. `checkpoint="folder"` is `Checkpoint("folder")`.

    Attributes:
        path: A folder, which is made if need be.
        every: Seconds between writes. A batch that finishes is written at once.
        keep_states: Whether finished lanes keep their tables, so that the run can be made longer later.
            By default they do if all of them fit in 256 MiB.
        trust_code: Your word that your own code is the same where that cannot be checked: under another
            version of JAX or jaxagg, or if it has a callback. It covers an executor's workers too.
    """

    path: str | os.PathLike[str]
    every: float = 60.0
    keep_states: bool | None = None
    trust_code: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike) or not os.fspath(self.path):
            raise TypeError(f"checkpoint must be the path of a folder, or a ja.Checkpoint, not {self.path!r}")
        checks.number("every", self.every, 0)
        checks.flag("trust_code", self.trust_code)
        if self.keep_states is not None:
            checks.flag("keep_states", self.keep_states)

    @property
    def folder(self) -> Path:
        return Path(self.path).expanduser()


def run_to_continue(store: Store, header: Header, trust_code: bool) -> StoredRun | None:
    """Of the stored runs that can be run on to give what a fresh run would, the one that has come furthest.

    It is None if the checkpoint holds nothing. If it holds no such run, this raises.
    """
    refusals = []
    for run in sorted((run for run in store.runs if run.files), key=store.work, reverse=True):
        try:
            _check_same(store, run.header, header, trust_code)
            _check_pieces(store, run, header)
        except _Misfit as refusal:
            refusals.append(refusal)
        else:
            return run
    if refusals:
        raise CheckpointError(*refusals[-1].args)
    return None


def stored_pieces(store: Store, run: StoredRun, header: Header) -> Iterator[Piece]:
    """A run's pieces, with states only where there is more to run.

    Each gains the header's save points, and keeps all that it has passed, so the checkpoint forgets none.
    """
    for name in run.files.values():
        piece = store.read(name)
        if piece.done == header.length:
            piece.states = None
        yield piece.on_grid(np.union1d(piece.times[piece.times <= piece.done], header.times))


class _Misfit(Exception):
    """A stored run is sound, but the run that is asked for cannot go on from it."""


def _refuse(store: Store, reason: str) -> _Misfit:
    return _Misfit(
        f"checkpoint {store.folder} does not fit this run: {reason}. To start afresh, use another path"
    )


def _check_same(store: Store, stored: Header, header: Header, trust_code: bool) -> None:
    for difference in header.differences(stored):
        raise _refuse(store, f"it holds another experiment: {difference}")
    if header.is_other_split(stored):
        raise _refuse(store, OTHER_SPLIT)
    remedy = "if it has not changed, pass checkpoint=ja.Checkpoint(path, trust_code=True)"
    if stored.code != header.code:
        if not (stored.code and header.code) or stored.code[1] == header.code[1]:
            raise _refuse(
                store, "it holds another experiment: your own code, or a value that it reads, has changed"
            )
        if not trust_code:  # the text of a jaxpr changes with the libraries that make it
            raise _refuse(
                store, f"your own code cannot be compared with what ran under {stored.code[1]}; {remedy}"
            )
    if (header.has_callbacks or stored.has_callbacks) and not trust_code:
        raise _refuse(store, f"your own code has a callback, in which a change cannot be seen; {remedy}")


def _check_pieces(store: Store, run: StoredRun, header: Header) -> None:
    wanted = np.sort(header.seeds)
    for name in run.files.values():
        piece = store.read(name)
        dropped = piece.seeds[wanted.take(wanted.searchsorted(piece.seeds), mode="clip") != piece.seeds]
        if len(dropped):
            raise _refuse(
                store, f"it has seed {dropped[0]}, which seeds= leaves out; ja.load reads it as it is"
            )
        _check_continues(store, piece, header)


def _check_continues(store: Store, piece: Piece, header: Header) -> None:
    units = f"{header.unit}s"
    if piece.done > header.length or (piece.done == header.length and not piece.finished):
        raise _refuse(
            store, f"it has already run {piece.done:,} {units}; pass {units}={piece.times[-1]} or more"
        )
    if piece.done < header.length and piece.states is None:
        remedy = "pass checkpoint=ja.Checkpoint(path, keep_states=True) from the first run on"
        raise _refuse(
            store,
            f"its lanes finished at {piece.done:,} {units} and kept no states; to extend a run, {remedy}",
        )
    if len(np.setdiff1d(header.times[header.times <= piece.done], piece.times)):
        raise _refuse(
            store, f"it was saved at other times; pass a save_at= that agrees with it up to {piece.done:,}"
        )


class Saver:
    """Writes pieces when they finish, when the timer says so, and before a signal takes effect."""

    def __init__(self, store: Store, every: float) -> None:
        self.store, self.every = store, every
        self.written_at = time.monotonic()
        self.handlers: dict[int, Any] = {}
        self.pending: int | None = None

    @property
    def due(self) -> bool:
        return self.pending is not None or time.monotonic() - self.written_at >= self.every

    def write(self, *pieces: Piece) -> None:
        self.store.write(*pieces)
        self.written_at = time.monotonic()

    @contextlib.contextmanager
    def holding_signals(self) -> Iterator[None]:
        """Delays Ctrl-C and SIGTERM until `release` is called. Only the main thread ever gets them."""
        if threading.current_thread() is threading.main_thread():
            self.handlers = {
                n: h for n in (signal.SIGINT, signal.SIGTERM) if (h := signal.getsignal(n)) is not None
            }
        self._handle_with(dict.fromkeys(self.handlers, self._note))
        try:
            yield
            self.release()
        finally:
            self._handle_with(self.handlers)

    def _note(self, number: int, frame: Any) -> None:
        self.pending = number

    def _handle_with(self, handlers: dict[int, Any]) -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def release(self) -> None:
        """Lets a delayed signal do what it would have done, which is usually to end the run."""
        if (number := self.pending) is not None:
            self.pending = None
            self._handle_with(self.handlers)
            signal.raise_signal(number)
            self._handle_with(dict.fromkeys(self.handlers, self._note))
