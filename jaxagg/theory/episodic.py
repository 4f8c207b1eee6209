"""Backward induction on episodic MDPs. It takes NumPy tables on the host and tracers under `jit`."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from ..checks import is_traced
from ..models.mdp import MDP
from ..pytree import Array, Pytree, evolve
from .arguments import action_probabilities

_SOLVED_FROM = "successors", "probs", "rewards", "start"


class EpisodicValues(Pytree):
    """Expected sums of rewards to the end of the episode, in the model's units.

    Attributes:
        q: [H, S, A]
        v: [H, S]
        value: `v` at the first stage, averaged over the start distribution.
    """

    q: Array
    v: Array
    value: Array


def backward_induction(mdp: MDP, state_values: Callable[[int, Array], Array]) -> EpisodicValues:
    """Values of the policy for which `state_values(stage, q)` turns a stage's Q [S, A] into its V [S]."""
    assert mdp.horizon is not None
    xp = jnp if is_traced(mdp) else np
    rewards, q, v = mdp.mean_rewards, [], [xp.zeros(mdp.num_states)]
    for stage in reversed(range(mdp.horizon)):
        successors, probs, reward = (t[stage % len(t)] for t in (mdp.successors, mdp.probs, rewards))
        q.append(reward + xp.einsum("sab,sab->sa", probs, v[-1][successors]))
        v.append(state_values(stage, q[-1]))
    return EpisodicValues(xp.stack(q[::-1]), xp.stack(v[:0:-1]), mdp.start @ v[-1])


def optimal_values(mdp: MDP) -> EpisodicValues:
    return backward_induction(mdp, lambda _, q: q.max(-1))


@jax.custom_jvp
def traced_optimal_values(mdp: MDP) -> EpisodicValues:
    """The optimal values of a traced model, with the bits that it has on the host.

    XLA orders and fuses a sum otherwise than NumPy, so compiled code calls back to have the model solved.
    """
    if mdp.probs.dtype != np.float64:
        return optimal_values(mdp)
    skeleton, types = jax.tree.map(lambda _: None, mdp), jax.eval_shape(optimal_values, mdp)
    axes = mdp.probs.ndim + 1  # of one model's probabilities, as pairs of words

    def solve_each(*words: Array) -> EpisodicValues:
        successors, *floats = map(np.ascontiguousarray, words)
        tables = [successors, *(pairs.view(np.float64)[..., 0] for pairs in floats)]
        models, solved, last = floats[0].shape[:-axes], [], None
        for index in np.ndindex(models):
            own = [table[index] for table in tables]
            if last is None or not all(
                map(np.array_equal, own, last)
            ):  # stacked settings often share a model
                values, last = (
                    optimal_values(evolve(skeleton, **dict(zip(_SOLVED_FROM, own, strict=True)))),
                    own,
                )
            solved.append(values)
        return jax.tree.map(
            lambda *parts: np.array(parts).view(np.uint32).reshape(*models, *np.shape(parts[0]), 2), *solved
        )

    # Floats travel as pairs of words, because the callback's thread may not be in 64-bit mode.
    successors, *floats = (getattr(mdp, name) for name in _SOLVED_FROM)
    pairs = [jax.lax.bitcast_convert_type(jnp.asarray(table, float), np.uint32) for table in floats]
    wanted = jax.tree.map(lambda like: jax.ShapeDtypeStruct((*like.shape, 2), np.uint32), types)
    answer = jax.pure_callback(solve_each, wanted, successors, *pairs, vmap_method="broadcast_all")
    return jax.tree.map(lambda words: jax.lax.bitcast_convert_type(words, np.float64), answer)


traced_optimal_values.defjvp(functools.partial(jax.jvp, optimal_values))


def policy_values(mdp: MDP, policy: Array) -> EpisodicValues:
    assert mdp.horizon is not None
    shape = mdp.horizon, mdp.num_states
    probs = action_probabilities(policy, mdp.num_actions, shape[1:], shape)
    staged = np.broadcast_to(probs, (*shape, mdp.num_actions))
    return backward_induction(mdp, lambda stage, q: (staged[stage] * q).sum(-1))
