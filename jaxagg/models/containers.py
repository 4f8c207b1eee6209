"""Works out what users' containers mean: arrays, sparse matrices, and lists of either for each action."""

from typing import Any

import numpy as np

from .. import checks


def is_matrix_list(given: Any) -> bool:
    """Whether this is a list that holds matrices. Nested lists of plain numbers are an array instead."""
    return _holds(given, 2)


def is_sparse(given: Any) -> bool:
    """Whether this is a sparse matrix or a list that holds one, found without the cost of importing SciPy."""
    return any(hasattr(part, "tocoo") for part in (given if isinstance(given, list) else [given]))


def unboxed(name: str, given: Any) -> Any:
    """`given`, with a tuple or an array of objects, such as a MATLAB cell array, turned into a list."""
    if isinstance(given, dict) and not is_sparse(given):  # a dok_array is a dict too
        raise ValueError(
            f"{name} is a dict, but must be an array or a list with a matrix for each action. For a table "
            "P[s][a] in Gymnasium's form, use ja.envs.from_gymnasium"
        )
    if isinstance(given, np.ndarray) and given.dtype == object:
        if given.ndim == 0:  # np.asarray of one sparse matrix
            return given.item()
        is_cell_array = given.ndim == 2 and 1 in given.shape and is_matrix_list(list(given.flat))
        given = list(given.flat) if is_cell_array else given.tolist()
    if not isinstance(given, list | tuple):
        return given
    if any(isinstance(part, list | tuple) and is_sparse(list(part)) for part in given):
        raise ValueError(
            f"{name} has lists of sparse matrices inside a list. Sparse matrices are the same at every "
            f"stage: pass one list with a matrix for each action, or a dense {name}[h,s,a,s']"
        )
    return list(given)


def dense_transitions(P: Any) -> Any:
    """A dense P with the state before the action, also if it is a list with a matrix for each action."""
    if isinstance(P, list) and any(
        isinstance(stage, list | tuple) and is_matrix_list(list(stage)) for stage in P
    ):
        return [dense_transitions(unboxed("P", stage)) for stage in P]
    if not is_matrix_list(P):
        return P
    array = checks.finite_array("P", P)
    if array.shape[1] != array.shape[2]:
        return array
    if len(array) == array.shape[1] and _order_matters(array):
        raise ValueError(
            "P is a list of matrices, which could mean P[a][s,s'] or P[s][a,s'], because there are as many "
            "states as actions. Pass np.stack(P, axis=1) for the first, or np.stack(P) for the second"
        )
    return array.swapaxes(0, 1)


def dense_rewards(R: Any, states: int, actions: int, horizon: int | None, like_P: bool) -> np.ndarray:
    """A dense R with the state before the action. `like_P` tells whether P is a list by action."""
    array = checks.reward_array("R", R)
    if isinstance(R, list) and array.ndim == 4 and all(is_matrix_list(unboxed("R", stage)) for stage in R):
        return np.stack([dense_rewards(list(stage), states, actions, None, like_P) for stage in R])
    if array.shape not in ((actions, states), (actions, states, states)):
        return array
    listed = _holds(R, array.ndim - 1)
    if states != actions:
        return array.swapaxes(0, 1) if listed else array
    if array.ndim == 2:
        if listed and like_P and _order_matters(array):
            raise ValueError(
                "R is a list of vectors, which could mean R[a][s] or R[s][a], because there are as many "
                "states as actions. Pass np.stack(R, axis=1) for the first, or np.stack(R) for the second"
            )
    elif listed and like_P and horizon != states:
        return array.swapaxes(0, 1)
    elif (listed or like_P) and (_order_matters(array) or horizon == states > 1):
        by_stage = ", or np.array(R)[..., None] for R[h,s,a]" if horizon == states else ""
        raise ValueError(
            "R could be indexed R[a][s,s'] or R[s][a,s'], because there are as many states as actions. Pass "
            f"np.stack(R, axis=1)[None] for the first, np.array(R)[None] for the second{by_stage}"
        )
    return array


def _holds(given: Any, ndim: int) -> bool:
    return isinstance(given, list) and any(getattr(part, "ndim", None) == ndim for part in given)


def _order_matters(array: np.ndarray) -> bool:
    return bool((array != array.swapaxes(0, 1)).any())
