"""Checks SciPy sparse matrices and puts their rows in one order, without ever making them dense."""

from typing import Any

import numpy as np
import scipy.sparse

from .. import checks
from .finite import EMPTY_ROW_ADVICE, check_size


def by_pair(name: str, given: Any, rewards: bool = False, columns: str = "S") -> Any:
    """One matrix [S·A, columns], whose row s·A + a belongs to state s and action a.

    Args:
        name: For errors.
        given: Such a matrix, a sparse array [S, A, S], or a list with a matrix for each action.
        rewards: Whether the entries are rewards, and not probabilities.
        columns: "S", or "O" if the columns are observations.
    """
    if not isinstance(given, list):
        if given.ndim == 3 and given.shape[0] == given.shape[2]:
            given = given.reshape((given.shape[0] * given.shape[1], given.shape[2]))
        if given.ndim != 2 or 0 in given.shape or given.shape[0] % given.shape[1]:
            raise ValueError(f"a sparse {name} must have shape [S·A, S] or [S, A, S], not {given.shape}")
        return checked(name, given, rewards)
    first = next(matrix for matrix in given if hasattr(matrix, "tocoo"))
    states = max(first.shape[0], 1)
    shape = states, states if columns == "S" else first.shape[-1]
    for action, matrix in enumerate(given):
        if np.shape(matrix) != shape:
            raise ValueError(
                f"{name}[{action}] must have shape {shape}, not {np.shape(matrix)}: a list with sparse "
                f"matrices has one [S, {columns}] for each action"
            )
    check_size("the model's Q* table", states, len(given))
    matrices = [checked(f"{name}[{action}]", matrix, rewards) for action, matrix in enumerate(given)]
    by_state = np.arange(len(given) * states).reshape(-1, states).T.ravel()
    return scipy.sparse.vstack(matrices, format="csr")[by_state]


def checked(name: str, given: Any, rewards: bool = False) -> Any:
    """A float64 copy in CSR form, whose entries are each a possible reward or probability."""
    check_size(f"a column of {name}", np.shape(given)[0])
    given = given.tocoo() if hasattr(given, "tocoo") else checks.real_array(name, given)
    if given.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {given.dtype}")
    # Repeated entries add up, which must not happen in a narrow type.
    matrix = scipy.sparse.csr_array(given.astype(np.float64))
    matrix.sum_duplicates()
    if rewards:
        _refuse_entries(name, matrix, ~(matrix.data < np.inf), checks.REWARD_RULE)
    else:
        _refuse_entries(name, matrix, ~np.isfinite(matrix.data), "every entry must be finite")
        _refuse_entries(name, matrix, matrix.data < -checks.RESIDUE, "probabilities cannot be negative")
        matrix.data[matrix.data < 0] = 0
    matrix.eliminate_zeros()
    return matrix


def transitions(matrix: Any, missing: np.ndarray, listed: bool) -> Any:
    """P from `by_pair`, with its sums checked. The empty rows of `missing` [S, A] actions stay in place."""
    actions = missing.shape[1]
    empty = np.flatnonzero(missing.ravel() & (np.diff(matrix.indptr) == 0))
    if len(empty):
        matrix = matrix + scipy.sparse.csr_array(
            (np.ones(len(empty)), (empty, empty // actions)), matrix.shape
        )
    check_sums("P", matrix, actions if listed else None, EMPTY_ROW_ADVICE)
    return matrix


def check_sums(name: str, matrix: Any, actions: int | None, if_empty: str = "") -> None:
    """Refuses a row that is no distribution. Give `actions` if the matrix came as a list."""
    sums = matrix.sum(axis=1)
    for row in np.flatnonzero(np.abs(sums - 1) > checks.ROW_SUM_TOLERANCE)[:1]:
        place = f"{name}[{row}]" if actions is None else f"{name}[{row % actions}][{row // actions}]"
        raise checks.wrong_sum(place, sums[row], if_empty)


def _refuse_entries(name: str, matrix: Any, bad: np.ndarray, rule: str) -> None:
    if bad.any():
        index = tuple(axis[bad.argmax()] for axis in matrix.tocoo().coords)
        raise ValueError(f"{checks.entry(name, index)} is {matrix.data[bad.argmax()]:.10g}, but {rule}")
