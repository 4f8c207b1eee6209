"""Regret meters. Each says what an episode's start and a step add to cumulative regret."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from .. import checks, theory
from ..learners.base import Learner, has_policy, ignores_own_policy
from ..models.environment import Environment
from ..models.finite import FiniteModel
from ..models.mdp import MDP
from ..pytree import Array, Pytree, note
from ..tables import expected, read
from ..theory.cache import per_model

KINDS = ("gap", "exact", "realised")

Policy = Callable[[Array, Array], Array]  # (observation, stage) → probabilities [A]


class Meter(Pytree):
    """This one measures nothing, and `basis` says why.

    Attributes:
        comparator: The optimal value or gain that regret is measured against.
        basis: Where the comparator comes from.
    """

    kind: ClassVar[str | None] = None

    comparator: Array
    _: dataclasses.KW_ONLY
    basis: str = note(default="")

    def at_start(self, env: Any, hidden: Any, policy: Policy) -> Array:
        return 0.0

    def at_step(self, env: Any, hidden: Any, action: Array, stage: Array, reward: Array) -> Array:
        return 0.0


class Gap(Meter):
    """V* − Q* of each action taken, from a table [H or 1, S, A] or else from the environment's `gap`."""

    kind: ClassVar[str] = "gap"

    gaps: Array | None = None

    def at_step(self, env: Any, hidden: Any, action: Array, stage: Array, reward: Array) -> Array:
        return env.gap(hidden, action, stage) if self.gaps is None else read(self.gaps, stage, hidden, action)


class Realised(Meter):
    """The best that could be expected, less the reward received."""

    kind: ClassVar[str] = "realised"

    start_values: Array | None = None  # V* of each first state, where it is known

    def at_start(self, env: Any, hidden: Any, policy: Policy) -> Array:
        return self.comparator if self.start_values is None else read(self.start_values, hidden)

    def at_step(self, env: Any, hidden: Any, action: Array, stage: Array, reward: Array) -> Array:
        return self.comparator - reward if env.horizon is None else -reward


class RealisedByFormula(Realised):
    def at_start(self, env: Any, hidden: Any, policy: Policy) -> Array:
        return env.state_value(hidden)


class Exact(Meter):
    """V* − V^π at the first state, with π the learner's policy as the episode begins."""

    kind: ClassVar[str] = "exact"

    gaps: Array

    def at_start(self, env: Any, hidden: Any, policy: Policy) -> Array:
        return read(policy_losses(env, self.gaps, policy), hidden)


def policy_losses(mdp: MDP, gaps: Array, policy: Policy) -> Array:
    """V* − V^π at the first stage, [S]. As a sum of gaps it is never negative, and is 0 if π is optimal."""
    assert mdp.horizon is not None
    states, last = jnp.arange(mdp.num_states, dtype=jnp.int32), mdp.horizon - 1
    if mdp.offered is not None:  # a policy gives these no weight, but 0 × inf is NaN
        gaps = jnp.where(mdp.offered, gaps, 0)

    def step_back(done: Array, losses: Array) -> Array:
        stage = last - done
        ahead = expected(read(mdp.probs, stage), read(losses, read(mdp.successors, stage)))
        return expected(jax.vmap(policy, (0, None))(states, stage), read(gaps, stage) + ahead)

    return jax.lax.fori_loop(jnp.int32(0), jnp.int32(last + 1), step_back, jnp.zeros(mdp.num_states))


def optimality_gaps(mdp: MDP) -> Array:
    """V* − Q*, [H, S, A], with inf for an action that is not offered."""
    return _gaps(mdp) if checks.is_traced(mdp) else _cached_gaps(mdp)


def _gaps(mdp: MDP) -> Array:
    best = theory.solve(mdp)
    return best.v[..., None] - best.q


_cached_gaps = per_model(_gaps)


def check_policy(env: Environment | None, learner: Learner, need: str) -> None:
    """Raises unless the learner's policy is known, and can be evaluated on `env` if that is given."""
    if env is not None and (not isinstance(env, MDP) or env.horizon is None):
        raise ValueError(f"{need} needs an episodic finite MDP, and env is {env!r}")
    if not has_policy(learner) or ignores_own_policy(learner):
        raise ValueError(
            f"{need} needs {type(learner).__name__} to define policy() and act() together, so that they agree"
        )


def meter_for(env: Environment, kind: str | None, comparator: Any = None) -> Meter:
    """The meter of this kind. By default: gap for episodes where it can be had, and otherwise realised."""
    if kind is not None:
        checks.choice("regret", kind, KINDS)
    if comparator is not None:
        if kind not in (None, "realised"):
            raise ValueError(
                f'comparator= sets what realised regret is measured against, but regret is "{kind}"'
            )
        return Realised(checks.number("comparator", comparator), basis="the given comparator")
    meter = _continuing(env, kind) if env.horizon is None else _episodic(env, kind)
    if kind is not None and meter.kind != kind:
        raise ValueError(f'regret="{kind}" cannot be measured: {meter.basis}')
    return meter


def _episodic(env: Environment, kind: str | None) -> Meter:
    if isinstance(env, MDP):
        best, basis = theory.solve(env), "the optimal value"
        if kind == "realised":
            return Realised(best.value, best.v[0], basis=basis)
        return (Exact if kind == "exact" else Gap)(best.value, optimality_gaps(env), basis=basis)
    if kind == "exact":
        return Meter(np.nan, basis="evaluating a policy needs a finite MDP")
    return _stated(env, kind or ("gap" if _defines(env, "gap") else None))


def _defines(env: Environment, method: str) -> bool:
    return callable(getattr(type(env), method, None))


def _stated(env: Environment, kind: str | None) -> Meter:
    if kind == "gap" and _defines(env, "gap"):
        return Gap(
            np.nan if env.optimal_value is None else env.optimal_value, basis="the environment's gap()"
        )
    if kind == "gap":
        return Meter(np.nan, basis="gaps need a finite MDP, or an environment with gap(state, action, stage)")
    if env.optimal_value is None:
        reason = "the environment has no tables to solve; give it an optimal_value, or pass comparator="
        return Meter(np.nan, basis=reason)
    by_formula = env.horizon is not None and _defines(env, "state_value")
    value = checks.number("env.optimal_value", env.optimal_value)
    return (RealisedByFormula if by_formula else Realised)(value, basis="the environment's optimal_value")


def _continuing(env: Environment, kind: str | None) -> Meter:
    if kind == "exact":
        return Meter(np.nan, basis='it is defined for episodes; use "realised", or "gap" on an MDP')
    if not isinstance(env, FiniteModel):
        return _stated(env, kind)
    if checks.is_traced(env):
        raise ValueError(
            "the optimal gain of a traced model cannot be found: close over env, or pass comparator="
        )
    gain = theory.gain_interval(env)
    middle = (gain.lower + gain.upper) / 2
    if kind == "gap":
        if not isinstance(env, MDP):
            return Meter(np.nan, basis="gaps need an MDP, and env is partially observed")
        return Gap(middle, theory.bias_gaps(env)[None], basis="the optimal gain")
    if not theory.is_tight(env, gain):
        reason = (
            f"the optimal gain is only known to lie in [{gain.lower:.6g}, {gain.upper:.6g}], and a loose "
            "comparator would fake linear regret; pass comparator= to choose one"
        )
        return Meter(np.nan, basis=reason)
    return Realised(middle, basis="the optimal gain")
