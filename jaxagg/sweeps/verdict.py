"""Finds, after a run, a learner that has ended up no better than random play."""

import numpy as np
import xarray as xr

from .. import agent_state, theory
from ..learners.fixed import FixedPolicy
from ..models.finite import FiniteModel
from ..models.mdp import MDP
from ..results.header import Header, label_of
from ..rollout.loop import Setting
from ..theory.cache import per_model

_SHORTEST = 1000  # episodes or steps, below which nobody expects learning
_MOST_STATES = 5000  # of a continuing model, whose chain takes longer to solve than episodes do
_AS_BAD = 0.9  # of the regret of random play


def nothing_learned(result: xr.Dataset, header: Header, settings: dict[int, Setting]) -> str | None:
    """A line about the first setting whose regret, in the run's second half, grew as under random play."""
    if header.regret is None or header.length < _SHORTEST:
        return None
    curves = result["regret_mean"] if header.keep == "summary" else result["regret"].mean("seed")
    means = np.pad(curves.values.reshape(len(header.settings), -1), ((0, 0), (1, 0)))
    times = np.append(0, header.times)
    middle = int(times.searchsorted(header.length / 2, "right")) - 1
    for number, setting in sorted(settings.items()):
        env, learner = setting.env, setting.learner
        late = (means[number, -1] - means[number, middle]) / (header.length - times[middle])
        has_slowed = late < 0.5 * means[number, -1] / header.length
        if has_slowed or isinstance(learner, FixedPolicy) or not isinstance(env, FiniteModel):
            continue
        if 0 < _AS_BAD * (setting.meter.comparator - _value_of_random_play(env)) <= late:
            where = f" (in the setting {label_of(header.axes, number)})" if header.axes else ""
            return (
                f"after {header.length:,} {header.unit}s {type(learner).__name__} does about as badly as "
                f"random play, or worse; {learner.remedy(header.length)}{where}"
            )
    return None


@per_model
def _value_of_random_play(env: FiniteModel) -> float:
    """The expected return of an episode, or the gain. It is NaN where that cannot be had cheaply."""
    shape = env.horizon or 1, env.num_states, env.num_actions
    offered = np.broadcast_to(True if env.offered is None else env.offered, shape)
    policy = offered / offered.sum(-1, keepdims=True)
    if env.horizon is not None:
        return float(theory.evaluate(env, policy).value)
    if env.num_states > _MOST_STATES:
        return np.nan
    try:
        if isinstance(env, MDP):
            return float(theory.evaluate(env, policy[0]).gain)
        return float(theory.evaluate(env, policy[0, :1], agent_state.window(env, 0)).gain)
    except theory.ConvergenceError:
        return np.nan
