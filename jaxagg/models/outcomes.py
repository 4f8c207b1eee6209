"""Packs flat lists of outcomes into the tables that a finite model stores."""

import math

import numpy as np

from .finite import check_size


def pack(shape: tuple[int, ...], rows: np.ndarray, *columns: np.ndarray) -> list[np.ndarray]:
    """A table [*shape, B] for each column of a list of outcomes. `rows` are flat indices into `shape`."""
    counts = np.bincount(rows, minlength=math.prod(shape))
    check_size("the table of outcomes, padded to its longest row,", *shape, int(counts.max()))
    order = rows.argsort(kind="stable")
    slots = np.arange(len(rows)) - np.repeat(counts.cumsum() - counts, counts)
    tables = [np.zeros((len(counts), counts.max()), column.dtype) for column in columns]
    for table, column in zip(tables, columns, strict=True):
        table[rows[order], slots] = column[order]
    return [table.reshape(*shape, -1) for table in tables]


def shrink_rewards(rewards: np.ndarray, probs: np.ndarray) -> np.ndarray:
    """Packed rewards, with one a row if none depends on the outcome, which makes a cheaper table."""
    return rewards[..., :1] if ((rewards == rewards[..., :1]) | (probs == 0)).all() else rewards
