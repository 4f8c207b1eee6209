"""Turns users' dense and sparse arrays into the outcome lists that a finite model stores."""

import math
from typing import Any

import numpy as np

from .. import checks
from .finite import check_size


def is_sparse(given: Any) -> bool:
    """Whether this is a SciPy sparse matrix or a list of them, found without the cost of importing SciPy."""
    return hasattr(given[0] if isinstance(given, list | tuple) and given else given, "tocoo")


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


def transition_array(P: Any, horizon: int | None) -> np.ndarray:
    """`P[s,a,s']` or `P[h,s,a,s']`, checked, as [H or 1, S, A, S]."""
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
    return checks.distributions("P", P).reshape(-1, *P.shape[-3:])


def reward_array(R: Any, states: int, actions: int, horizon: int | None, staged: bool) -> np.ndarray:
    """R, checked, as [H or 1, S, A, S or 1]. `staged` tells whether P has a stage axis."""
    R = checks.reward_array("R", R)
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


def dense_outcomes(P: Any, R: Any, horizon: int | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Successors, probabilities and rewards, from the arrays that `MDP.from_arrays` takes."""
    dense = transition_array(P, horizon)
    _, states, actions, _ = dense.shape
    R = reward_array(R, states, actions, horizon, staged=np.ndim(P) == 4)
    rows, targets = np.nonzero(dense.reshape(-1, states))
    successors, probs = pack(dense.shape[:-1], rows, targets, dense.reshape(-1, states)[rows, targets])
    return successors, probs, outcome_rewards(R, successors, probs)


def outcome_rewards(R: np.ndarray, successors: np.ndarray, probs: np.ndarray) -> np.ndarray:
    if R.shape[-1] == 1:
        return R
    return shrink_rewards(np.where(probs > 0, np.take_along_axis(R, successors, -1), 0), probs)
