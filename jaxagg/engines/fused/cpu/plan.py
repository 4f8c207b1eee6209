"""Which scalars differ between the lanes of a vector, and how the lanes' tables lie in memory."""

import math
from dataclasses import dataclass

import numpy as np

from ...base import CACHE_LINE
from ..code import Memory, Repeat, Scalar, accesses, positions, walk
from ..kernel import Kernel


def varying_scalars(kernel: Kernel) -> set[Scalar]:
    """The rest are equal in all lanes that are running, so they are computed once for a whole vector.

    A loop's counter is one of the rest even if lanes leave at different turns; its result is not.
    """
    users: dict[Scalar, list[Scalar]] = {}
    pending = [kernel.lane, *(x for x in accesses(kernel.body, "load") if x.detail.memory.size is not None)]
    for statement in walk(kernel.body):
        if isinstance(statement, Repeat):
            for sources in (statement.initial, statement.following):
                for source, carry in zip(sources, statement.carries, strict=True):
                    users.setdefault(source, []).append(carry)
            for carry, result in zip(statement.carries, statement.results, strict=True):
                users.setdefault(carry, []).append(result)
            users.setdefault(statement.going, []).extend(statement.results)
        else:
            for arg in statement.args:
                users.setdefault(arg, []).append(statement)
    varying = set()
    while pending:
        if (scalar := pending.pop()) not in varying:
            varying.add(scalar)
            pending += users.get(scalar, ())
    return varying


@dataclass(frozen=True)
class Layout:
    """Entry k of a vector's lane j is at `k × entry_step + j × lane_step`, of `span` entries in all."""

    entry_step: int
    lane_step: int
    span: int

    def view(self, flat: np.ndarray, width: int, size: int) -> np.ndarray:
        """[vectors, width, size], sharing the memory of `flat`."""
        steps = np.array([self.span, self.lane_step, self.entry_step]) * flat.itemsize
        return np.lib.stride_tricks.as_strided(flat, (len(flat) // max(self.span, 1), width, size), steps)


def layouts(kernel: Kernel, varying: set[Scalar], width: int) -> dict[Memory, Layout]:
    """Lanes are interleaved in a table that they go through together, so that one load serves them all.

    If its innermost reads are look-ups, and it is otherwise only filled with equal values, each lane's
    entries are adjacent instead, and share cache lines.
    """
    looked_up, swept = dict.fromkeys(kernel.tables, -1.0), dict.fromkeys(kernel.tables, -1.0)
    for access in accesses(kernel.body, "load", "store"):
        if (table := access.detail.memory).size is None:
            continue
        if varying.intersection(positions(access)):
            looked_up[table] = max(looked_up[table], access.depth)
        elif access.op == "load":
            swept[table] = max(swept[table], access.depth)
        elif access.args[0] in varying:
            swept[table] = math.inf

    def layout(table: Memory) -> Layout:
        size, line = table.size or 0, CACHE_LINE // table.dtype.itemsize
        if swept[table] >= looked_up[table]:
            return Layout(width, 1, width * size)
        step = (-(-size // line) | 1) * line  # an odd number of lines, or the lanes would share a cache set
        return Layout(1, step, width * step)

    return {table: layout(table) for table in kernel.tables}
