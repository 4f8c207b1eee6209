"""A run of one lane as a pure function, and the arguments that every run shares."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .. import checks
from ..engines import host
from ..engines.base import ENGINES
from ..engines.fused.values import Bytes
from ..engines.whole_run import WholeRun
from ..learners import reward_sizes
from ..learners.base import Learner
from ..models.environment import Environment
from ..models.finite import FiniteModel, check_reward_range
from ..models.mdp import MDP
from ..models.pomdp import POMDP
from ..precision import require_float64
from ..pytree import Array, fields, optional
from . import loop
from .meters import check_policy, meter_for
from .tracing import process_of

MAX_SEED = 2**32 - 1
_BYTES_A_POINT = 128  # while save points are sorted, listed and hashed


class Curves(NamedTuple):
    """Cumulative regret and reward after each `time`. Without a comparator, `regret` is None."""

    regret: Array | None
    reward: Array
    time: Array


def simulate(
    env: Environment,
    learner: Learner,
    seed: Array,
    *,
    episodes: int | None = None,
    steps: int | None = None,
    save_at: Any = None,
    regret: str | None = None,
    comparator: Array | None = None,
    engine: str = "auto",
) -> Curves:
    """One seed of one setting, as a pure function for your own `jit` and `vmap`.

    However the calls of `vmap` are nested, all their lanes run as one fused kernel, with the bits of `sweep`.
    It needs JAX's 64-bit mode. `env`, `learner`, `seed` and `comparator` may be traced; the other arguments
    are those of `run`. Where `run` would raise because of a value, the curves turn to NaN.

    Args:
        seed: An integer below 2³², or a `jax.random.key`, from which one is drawn.
        engine: "fused", "scan", or "auto" for fused wherever it can run. Derivatives always come from scan.
    """
    require_float64("simulate")
    engine, length = checks.choice("engine", engine, ENGINES), run_length(episodes, steps)
    times, (seed, is_valid) = save_points(save_at, length), _lane_seed(seed)
    setting = prepare(env, learner, "episode" if steps is None else "step", length, regret, comparator)
    process, captured = process_of(setting)
    leaves = [*jax.tree.leaves(setting), *captured]
    params = [jnp.asarray(leaf, spec.dtype) for leaf, spec in zip(leaves, process.params, strict=True)]
    small = tuple(not checks.is_traced(leaf) and Bytes.can_hold(np.asarray(leaf)) for leaf in leaves)
    records = WholeRun(process, tuple(times.tolist()), engine, small)(params, seed)

    if setting.learner.is_built_in:  # a traced option that is out of range has been made NaN
        for option in (getattr(setting.learner, field.name) for field in fields(setting.learner)):
            if isinstance(option, jax.core.Tracer):
                is_valid &= ~jnp.isnan(option).any()
    if (aggregation := optional(setting.learner, "aggregation")) is not None:
        is_valid &= aggregation.num_cells <= aggregation.capacity  # which a traced ε may break
    records = jnp.where(is_valid & (records[:, 2:] == 0), records, jnp.nan)
    return Curves(records[:, 0] if setting.meter.kind else None, records[:, 1], times)


def _lane_seed(seed: Any) -> tuple[Array, Array]:
    """A seed as a uint32, and whether it was in range. Only a traced seed can be out of range."""
    dtype, shape = getattr(seed, "dtype", np.dtype(int)), getattr(seed, "shape", ())
    if shape:
        is_old_key = dtype == np.uint32 and shape == (2,)
        raise TypeError(
            f"seed must be one integer or one jax.random.key, not {dtype}{list(shape)}. "
            + "For a key from jax.random.PRNGKey, pass jax.random.wrap_key_data(key). " * is_old_key
            + "For many seeds, use jax.vmap"
        )
    if jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        return jax.random.bits(seed, dtype=jnp.uint32), True
    if not checks.is_traced(seed):
        return jnp.uint32(checks.count("seed", seed, 0, MAX_SEED)), True
    narrow = seed.astype(jnp.uint32)
    return narrow, narrow.astype(float) == seed.astype(float)


def run_length(episodes: Any, steps: Any) -> int:
    if (episodes is None) == (steps is None):
        raise TypeError("give exactly one of episodes= (with a horizon) and steps= (without)")
    name, length = ("episodes", episodes) if steps is None else ("steps", steps)
    return checks.count(name, length, most=loop.MAX_LENGTH)


def save_points(save_at: Any, length: int) -> np.ndarray:
    """The increasing times at which sums are saved. The last is `length`."""
    if (count := points_to_list(save_at, length)) * _BYTES_A_POINT > host.free_memory():
        raise ValueError(f"save_at asks for {count:,} points, more than memory can hold. Use fewer points")
    if save_at is None:
        points = _default_points(length)
    elif np.ndim(save_at) == 0:
        points = np.linspace(0, length, min(checks.count("save_at", save_at), length) + 1).round()
    else:
        points = checks.finite_array("save_at", save_at).ravel()
        whole = np.abs(points - points.round()) <= 1e-9 * np.abs(points)  # as from np.logspace
        checks.refuse_entries("save_at", points, ~whole, "every time must be a whole number")
        points = points.round()
        checks.refuse_entries(
            "save_at", points, (points < 1) | (points > length), f"times lie in 1..{length}"
        )
    return np.union1d(points[points > 0], length).astype(np.int64)


def points_to_list(save_at: Any, length: int) -> int:
    """The number of save points that a count or a range stands for, without listing them; otherwise 1."""
    if isinstance(save_at, range):
        return len(save_at)
    is_count = save_at is not None and np.ndim(save_at) == 0
    return min(checks.count("save_at", save_at), length) if is_count else 1


def _default_points(length: int) -> np.ndarray:
    """Round times for a linear axis, and 25 a decade for a logarithmic one.

    Each stride divides the next, so a longer run needs no point that a shorter one lacks, and can extend it.
    """
    stride = next(s for power in range(10) for s in (10**power, 5 * 10**power) if length < 200 * s)
    logarithmic = np.round(10 ** (np.arange(240) / 25))
    return np.append(np.arange(0, length, stride), logarithmic[logarithmic < length])


def prepare(
    env: Any, learner: Any, unit: str, length: int, regret: str | None, comparator: Any = None
) -> loop.Setting:
    """Checks that the parts fit together, and adds the regret meter."""
    check_pair(env, learner)
    learner = learner.bind(env, length)
    if (unit == "step") != (env.horizon is None):
        problem = "is continuing: pass steps=" if env.horizon is None else "has a horizon: pass episodes="
        raise ValueError(f"env {problem}, not {unit}s=")
    if isinstance(env, FiniteModel):
        _check_follows_tables(env)
    meter = meter_for(env, regret, comparator)
    if meter.kind == "exact":
        check_policy(env, learner, 'regret="exact"')
    return loop.Setting(env, learner, meter)


def _check_follows_tables(env: FiniteModel) -> None:
    for method in ("step", "reset", "draw_outcome", "draw_start"):
        if getattr(type(env), method) not in (getattr(MDP, method), getattr(POMDP, method)):
            raise TypeError(
                f"{type(env).__name__} replaces {method}(), but regret would still come from its tables. "
                "Change the tables, or subclass ja.Environment"
            )


def check_pair(env: Any, learner: Any) -> None:
    if not isinstance(env, Environment):
        raise TypeError(f"env must be a ja.Environment, such as one from ja.envs, not {type(env).__name__}")
    if not isinstance(learner, Learner):
        raise TypeError(f"learner must be a ja.Learner, such as one from ja.learners, not {learner!r}")
    checks.count("env.num_actions", env.num_actions)
    if env.horizon is not None:
        checks.count("env.horizon", env.horizon, most=loop.MAX_LENGTH)
    if not checks.is_traced(env.reward_range):
        check_reward_range(env.reward_range)
    if not checks.is_traced(env):
        reward_sizes.check_summable(env)
