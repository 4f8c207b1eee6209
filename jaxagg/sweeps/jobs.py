"""Cutting what is left of an experiment into jobs."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ..results.pieces import Piece
from . import forking, memory
from .experiment import Experiment, log
from .groups import Group
from .placement import Placement, place
from .runners import Workers
from .stepping import Job


def jobs_for(
    experiment: Experiment,
    taken: np.ndarray,
    started: list[Piece],
    keep_states: bool = False,
    workers: Workers | None = None,
) -> Iterator[Job]:
    """Jobs for the pieces that have `started`, and for the lanes [settings, seeds] not yet `taken`."""
    header, said = experiment.header, set()
    is_forked = workers.call(forking.has_inherited_xla) if workers else forking.has_inherited_xla()
    for group in experiment.groups:
        numbers = np.array(list(group.settings))
        pieces = [piece for piece in started if piece.settings[0] in group.settings]
        if taken[numbers].all() and not pieces:
            continue
        asked = experiment.engine, len(numbers), len(header.seeds)
        if is_forked:
            forking.check_needs_no_xla(group, experiment.engine, workers is not None)
        if workers:
            placement, reason, device = workers.call(_survey, group.subset(numbers[:1]), *asked)
        else:
            placement, reason, device = _survey(group, *asked)
        if is_forked:  # "auto" may have chosen scan
            forking.check_needs_no_xla(group, placement.name, workers is not None)
        if reason and reason not in said:
            said.add(reason)
            log.warning("jaxagg: %s", reason)
        most = memory.batch_lanes(group, len(header.times), len(header.seeds), device)
        if workers:  # enough pieces to keep every worker busy
            most = min(most, max(taken.size // workers.tasks(), 1))
        for rows, seeds in _rectangles(numbers, header.seeds, taken, experiment.batch_lanes or most):
            pieces.append(Piece(rows, seeds, header.times))
        for piece in pieces:
            labels = {number: header.label(number) for number in piece.settings.tolist()}
            yield Job(piece, group, placement, labels, keep_states, header.keep == "summary")


def _survey(
    group: Group, wanted: str, settings: int, seeds: int
) -> tuple[Placement, str | None, memory.Accelerators | None]:
    """Where the lanes will run, why not in a faster way, and the room that they have there."""
    placement, reason = place(group, wanted, settings, seeds)
    return placement, reason, memory.Accelerators.of(placement.engine(group))


def _rectangles(
    settings: np.ndarray, seeds: np.ndarray, taken: np.ndarray, most: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The lanes not taken, as nearly equal rectangles of settings × seeds with at most `most` lanes."""
    alike = defaultdict(list)  # settings with the same seeds left to run
    for number in settings[~taken[settings].all(1)]:
        alike[taken[number].tobytes()].append(number)
    for numbers in alike.values():
        left = seeds[~taken[numbers[0]]]
        columns = np.array_split(left, math.ceil(len(left) / most))
        for rows in np.array_split(numbers, math.ceil(len(numbers) / max(most // len(left), 1))):
            yield from ((rows, column) for column in columns)
