"""Turns users' dense and sparse P and R into the outcome lists that a finite model stores."""

from typing import Any, NamedTuple

import numpy as np

from .. import checks
from .containers import dense_rewards, dense_transitions, is_matrix_list, is_sparse, unboxed
from .finite import EMPTY_ROW_ADVICE, check_stages
from .outcomes import pack, shrink_rewards


class Transitions(NamedTuple):
    """A P whose shape and entries are checked. Its sums are not yet, since R excuses some rows.

    Attributes:
        table: An array [S, A, S] or [H, S, A, S], or a sparse matrix [S·A, S].
        listed: Whether it came as a list with a matrix for each action.
    """

    table: Any
    states: int
    actions: int
    listed: bool


def read_transitions(P: Any, horizon: int | None) -> Transitions:
    P = unboxed("P", P)
    if is_sparse(P):
        from . import sparse

        table = sparse.by_pair("P", P)
        states, actions = table.shape[1], table.shape[0] // table.shape[1]
        listed = isinstance(P, list)
    else:
        table = _transition_array(dense_transitions(P), horizon)
        states, actions = table.shape[-3:-1]
        listed = is_matrix_list(P) and np.shape(P[0]) == (states, states)
    check_stages(horizon, states, actions)
    return Transitions(table, states, actions, listed)


def read_rewards(R: Any, P: Transitions, horizon: int | None) -> Any:
    """R, checked, as an array [H or 1, S, A, S or 1] or a sparse matrix [S·A, S]."""
    R = unboxed("R", R)
    if not is_sparse(R):
        array = dense_rewards(R, P.states, P.actions, horizon, like_P=P.listed)
        return _reward_array(array, P.states, P.actions, horizon, staged=P.table.ndim == 4)
    from . import sparse

    if getattr(R, "shape", None) == (P.states, P.actions):
        return sparse.checked("R", R, rewards=True).toarray()[None, ..., None]
    if getattr(R, "shape", None) == (P.actions, P.states) and P.actions > 1:
        raise ValueError(f"R has shape {R.shape}. Its first axis looks like the action: pass R.T")
    matrix, wanted = sparse.by_pair("R", R, rewards=True), (P.states * P.actions, P.states)
    if matrix.shape != wanted:
        raise ValueError(f"R has [S·A, S] = {matrix.shape}, but P has {wanted}")
    return matrix


def outcome_tables(P: Transitions, R: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Successors, probabilities and rewards, each with a stage axis."""
    marked = _marked(R, P.states, P.actions)
    if is_sparse(P.table):
        from . import sparse

        matrix = sparse.transitions(P.table, marked.all(0), P.listed)
        successors, probs = pack((1, P.states, P.actions), *matrix.tocoo().coords, matrix.data)
        empty = (np.diff(P.table.indptr) == 0).reshape(1, P.states, P.actions)
    else:
        table = P.table.reshape(-1, P.states, P.actions, P.states)
        empty = (np.abs(table) <= checks.RESIDUE).all(-1) & (marked if len(table) > 1 else marked.all(0))
        stage, state, action = np.nonzero(empty)
        table[stage, state, action] = 0
        table[stage, state, action, state] = 1
        flat = checks.distributions("P", table.reshape(P.table.shape), EMPTY_ROW_ADVICE).reshape(-1, P.states)
        rows, targets = np.nonzero(flat)
        successors, probs = pack(table.shape[:-1], rows, targets, flat[rows, targets])
    if not is_sparse(R) and R.shape[-1] == 1:
        return successors, probs, R
    if is_sparse(R):
        pairs = np.broadcast_to(np.arange(R.shape[0]).reshape(P.states, P.actions, 1), probs.shape)
        paid = R[pairs.ravel(), successors.ravel()].reshape(probs.shape)
    else:
        paid = np.take_along_axis(R, successors, -1)
    paid = np.where(empty[..., None], -np.inf, paid)
    return successors, probs, shrink_rewards(np.where(probs > 0, paid, 0), probs)


def _marked(R: Any, states: int, actions: int) -> np.ndarray:
    """[H or 1, S, A], the pairs with a reward of −inf, which need no transitions."""
    if not is_sparse(R):
        return np.isneginf(R).any(-1)
    rows = R.tocoo().coords[0][np.isneginf(R.data)]
    return np.bincount(rows, minlength=states * actions).reshape(1, states, actions) > 0


def _transition_array(P: Any, horizon: int | None) -> np.ndarray:
    """A copy of `P[s,a,s']` or `P[h,s,a,s']`, whose shape is checked."""
    P = checks.finite_array("P", P)
    if P.ndim not in (3, 4) or P.size == 0:
        raise ValueError(f"P must have shape [S, A, S] or [H, S, A, S], not {P.shape}")
    if P.shape[-3] != P.shape[-1]:
        hint = ""
        if P.shape[-2] == P.shape[-1]:
            hint = ". It looks like P[a,s,s']: pass np.swapaxes(P, -3, -2)"
        elif P.shape[-3] == P.shape[-2]:
            hint = ". It looks like P[s,s',a]: pass np.swapaxes(P, -2, -1)"
        raise ValueError(f"P must be indexed P[s,a,s'], with shape [S, A, S], but has shape {P.shape}{hint}")
    if P.ndim == 4 and len(P) not in (1, horizon):
        raise ValueError(f"P has {len(P)} stages, but horizon is {horizon}")
    return P


def _reward_array(R: np.ndarray, states: int, actions: int, horizon: int | None, staged: bool) -> np.ndarray:
    """R, checked, as [H or 1, S, A, S or 1]. `staged` tells whether P has a stage axis."""
    by_stage, by_successor = (horizon, states, actions), (states, actions, states)
    if R.shape == (states, actions):
        return R[None, :, :, None]
    if R.shape == by_stage == by_successor and not staged and R.size > 1:
        raise ValueError(
            f"R has shape {R.shape}, which could mean R[h,s,a] or R[s,a,s'], because the horizon, states and "
            "actions are equal. Pass R[..., None] for the first, or R[None] for the second"
        )
    if R.shape == by_stage:
        return R[..., None]
    if R.shape == by_successor and not staged:
        return R[None]
    if R.shape in [(h, states, actions, s) for h in (1, horizon) for s in (1, states)]:
        return R
    forms = [f"[S, A] = {(states, actions)}"] + ([f"[H, S, A] = {by_stage}"] if horizon else [])
    forms.append(f"that of P, {(horizon or 1, *by_successor) if staged else by_successor}")
    hint = ""
    if R.shape in ((actions, states), (actions, states, states)):
        hint = ". Its first axis looks like the action: pass np.swapaxes(R, 0, 1)"
    elif R.shape == (states,):
        hint = f". For a reward of the state alone, pass np.repeat(R[:, None], {actions}, axis=1)"
    elif R.shape[1:] == (states, actions):
        hint = f". It seems to have {len(R)} stages, and horizon is {horizon}"
    raise ValueError(f"R has shape {R.shape}, but must have shape {' or '.join(forms)}{hint}")
