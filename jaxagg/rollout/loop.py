"""The one-lane loop, for episodes and for one endless stream.

The random numbers of moment (time, slot) make an observation and choose the action that answers it. So each
turn of a loop steps, learns and then acts, and costs one evaluation of the generator.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..learners.base import Choice, Learner, Transition
from ..models.environment import Environment, to_learner_units
from ..pytree import Array, Pytree, evolve, optional
from ..rng import ENVIRONMENT, LEARNER, Rng, words
from ..tables import for_every_state, read
from . import guards
from .meters import Meter

# Counts are int32, and a run may have a warm-up episode.
MAX_LENGTH = 2**31 - 2
_BEFORE = np.int32(-1)  # the time of `init`, and the slot of `begin`
_ZERO = np.int32(0)


class Setting(Pytree):
    """All that a lane needs besides its seed.

    Attributes:
        floors: [H, S, A]. If given, a lane notes whether a value that it updated ever fell below these.
        gaps: [H, S, A], V* − Q*, if the last policy's loss is wanted.
        rehearses: Whether each step is traced once more and thrown away, which moves any Python counter.
    """

    env: Environment
    learner: Learner
    meter: Meter
    floors: Array = None
    gaps: Array = None
    rehearses: bool = False


class Lane(NamedTuple):
    seed: Array
    learned: Any  # the learner's state
    regret: Array
    reward: Array
    faults: Array
    fell: Array  # whether optimism has failed
    hidden: Any = None  # the environment's state; between episodes there is none
    seen: Any = None  # the learner's observation or agent state


class Clock(NamedTuple):
    time: Array
    slot: Array
    stage: Array  # the slot, held at H−1 after the last step
    last: Array


def start(setting: Setting, seed: Array) -> Lane:
    seed, zero = jnp.asarray(seed).astype(jnp.uint32), jnp.float64(0)
    learned = setting.learner.init(Rng(seed, _BEFORE, _ZERO, LEARNER))
    fell = None if setting.floors is None else jnp.bool_(False)
    lane = Lane(seed, _firm(learned), zero, zero, jnp.int32(0), fell)
    return lane if setting.env.horizon else _reset(setting, lane, _ZERO)


def advance(setting: Setting, lane: Lane, begin: Array, end: Array) -> Lane:
    """Runs on from `begin` episodes or steps done to `end`."""
    if setting.env.horizon is None:
        phase = functools.partial(_phase, setting, end)
        return lax.while_loop(lambda carry: carry[0] < end, phase, (begin, lane))[1]
    first = jnp.where((begin == 0) & setting.learner.warm_up, 0, begin + 1)
    return lax.fori_loop(first, end + 1, lambda time, lane: _episode(setting, lane, time), lane)


def observe(setting: Setting, lane: Lane) -> Array:
    """Cumulative regret and reward, and the bits of any faults."""
    return jnp.stack([lane.regret, lane.reward, lane.faults.astype(float)])


def _episode(setting: Setting, lane: Lane, time: Array) -> Lane:
    learner, last = setting.learner, np.int32(setting.learner.task.horizon - 1)
    lane = _reset(setting, _begin(setting, lane, time), time)
    loss = setting.meter.at_start(setting.env, lane.hidden, functools.partial(learner.policy, lane.learned))
    if setting.floors is not None and learner.replans:
        values = for_every_state(functools.partial(learner.q_values, lane.learned), *setting.floors.shape[:2])
        lane = lane._replace(fell=lane.fell | (values < setting.floors).any())

    def clock(stage: Array) -> Clock:
        return Clock(time, stage, jnp.minimum(stage, last), stage == last)

    is_watched = setting.meter.kind == "exact" and not learner.keeps_policy
    opening = [lane.learned] if is_watched else []
    lane = _play(setting, lane._replace(regret=lane.regret + loss), _ZERO, last + 1, clock, opening)
    regret, reward = (jnp.where(time > 0, total, 0.0) for total in (lane.regret, lane.reward))
    return lane._replace(regret=regret, reward=reward, hidden=None, seen=None)


def _phase(setting: Setting, end: Array, carry: tuple[Array, Lane]) -> tuple[Array, Lane]:
    """Runs to the end of a phase or to `end`, so that no step has to ask whether a restart is due."""
    (time, lane), next_phase = carry, setting.learner.next_phase
    begins = (time == 0) | (next_phase(time - 1) == time)
    lane = lax.cond(begins, lambda lane: _begin(setting, lane, time), lambda lane: lane, lane)
    lane = lane._replace(faults=lane.faults | guards.of_phase(setting.learner, time))
    stop = jnp.clip(next_phase(time), time + 1, end).astype(jnp.int32)
    return stop, _play(setting, lane, time, stop, lambda step: Clock(step, _ZERO, _ZERO, np.False_))


def _play(
    setting: Setting,
    lane: Lane,
    begin: Array,
    end: Array,
    clock: Callable[[Array], Clock],
    opening: Sequence[Any] = (),
) -> Lane:
    """Takes the steps that `clock` numbers from `begin` to `end`.

    If `opening` holds a state of the learner, each action must come from that state's policy.
    """

    def words_at(count: Array) -> tuple[Array, Array]:
        now = clock(count)
        return words(lane.seed, now.time, now.slot)

    def act(lane: Lane, now: Clock, word: Array) -> Choice:
        rng = Rng(lane.seed, now.time, now.slot, LEARNER, word)
        choice = _learner_in(setting, lane.hidden).act(lane.learned, lane.seen, now.stage, rng)
        action, memo = choice if isinstance(choice, Choice) else Choice(choice)
        memo = jax.tree.map(lambda x: x.handed_on() if x is rng else x, memo, is_leaf=lambda x: x is rng)
        return _firm(Choice(action, memo))

    def turn(carry: tuple[Array, Lane, Choice, Any]) -> tuple[Array, Lane, Choice, Any]:
        count, lane, choice, ready = carry
        now, following = clock(count), clock(count + 1)
        if opening:
            fault = guards.of_policy(
                setting.learner, opening[0], lane.learned, lane.seen, now.stage, choice.action
            )
            lane = lane._replace(faults=lane.faults | fault)
        rng = Rng(lane.seed, following.time, following.slot, ENVIRONMENT, ready[ENVIRONMENT])
        stepped = _step(setting, lane, choice, now, following.stage, rng)
        # A learner whose update cannot change its next action need not wait for that update.
        acting = stepped._replace(learned=lane.learned) if setting.learner.stagewise else stepped
        # Threefry is one long chain of operations. Made a turn early, it keeps nothing waiting.
        return count + 1, stepped, act(acting, following, ready[LEARNER]), words_at(count + 2)

    first = begin, lane, act(lane, clock(begin), words_at(begin)[LEARNER]), words_at(begin + 1)
    if setting.rehearses:
        jax.eval_shape(functools.partial(turn, first))
    return lax.while_loop(lambda carry: carry[0] < end, turn, first)[1]


def _begin(setting: Setting, lane: Lane, time: Array) -> Lane:
    learned = setting.learner.begin(lane.learned, time, Rng(lane.seed, time, _BEFORE, LEARNER))
    return lane._replace(learned=_like("the learner's begin()", learned, lane.learned))


def _reset(setting: Setting, lane: Lane, time: Array) -> Lane:
    hidden, seen = _firm(setting.env.reset(Rng(lane.seed, time, _ZERO, ENVIRONMENT)))
    faults = lane.faults | guards.of_observation(setting.env, seen, first=True)
    if (agent_state := optional(setting.learner, "agent_state")) is not None:
        seen = _firm(agent_state.start(seen))
    return lane._replace(hidden=hidden, seen=seen, faults=faults)


def _step(setting: Setting, lane: Lane, choice: Choice, now: Clock, next_stage: Array, rng: Rng) -> Lane:
    env, learner, stage = setting.env, setting.learner, now.stage
    faults = lane.faults | guards.in_range("an action", choice.action, env.num_actions, guards.ACTION)
    action = choice.action.astype(jnp.int32)
    hidden, seen, reward = env.step(lane.hidden, action, stage, rng)
    reward = jnp.asarray(reward, jnp.float64)
    faults |= guards.of_view(learner, lane.seen, stage) | guards.of_reward(env, reward)
    faults |= jnp.where(now.last, _ZERO, guards.of_observation(env, seen))
    if (agent_state := optional(learner, "agent_state")) is not None:
        seen = agent_state.advance(lane.seen, action, seen)
    seen = _like("the observation from step()", seen, lane.seen)
    scaled = to_learner_units(env, reward)
    # Slot −1 is that of `begin`, and those below it are the updates'.
    own = Rng(lane.seed, now.time, -2 - now.slot, LEARNER)
    step = Transition(
        now.time, stage, lane.seen, action, scaled, next_stage, seen, now.last, choice.memo, own
    )
    learned = _like(
        "the learner's update()", _learner_in(setting, hidden).update(lane.learned, step), lane.learned
    )
    regret = lane.regret + setting.meter.at_step(env, lane.hidden, action, stage, reward)
    fell = lane.fell
    if setting.floors is not None:
        value = learner.q_values(learned, lane.seen, stage)[action]
        fell |= value < read(setting.floors, stage, lane.seen, action)
    hidden = _like("the state from step()", hidden, lane.hidden)
    return Lane(lane.seed, learned, regret, lane.reward + reward, faults, fell, hidden, seen)


def _learner_in(setting: Setting, hidden: Any) -> Learner:
    """The learner, told which actions a state offers if it cannot look that up from what it sees."""
    learner = setting.learner
    if learner.task.offered is None or learner.sees_states:
        return learner
    return evolve(
        learner, task=evolve(learner.task, offered=read(learner.task.offered, 0, hidden)[None, None])
    )


def _firm(tree: Any) -> Any:
    """Arrays of definite types, so that a Python 0 from users' code keeps one type through a loop."""
    if any(
        jax.dtypes.issubdtype(jnp.result_type(leaf), jax.dtypes.prng_key) for leaf in jax.tree.leaves(tree)
    ):
        raise TypeError("a state cannot hold a jax.random key; call rng.key() where one is needed")
    return jax.tree.map(lambda leaf: lax.convert_element_type(leaf, jnp.result_type(leaf)), tree)


def _like(source: str, new: Any, old: Any) -> Any:
    """`new` in the types of `old`. Raises where that would round, or where they do not match at all."""
    structures: list[Any] = [jax.tree.structure(tree) for tree in (new, old)]
    if structures[0] != structures[1]:
        raise TypeError("{} has structure {}, but began as {}".format(source, *structures))

    def cast(leaf: Array, first: Array) -> Array:
        leaf = jnp.asarray(leaf)
        both_whole = {leaf.dtype.kind, first.dtype.kind} <= {"i", "u"}
        if leaf.shape != first.shape or not (both_whole or jnp.result_type(leaf, first) == first.dtype):
            raise TypeError(f"{source} has a {_type(leaf)} where it began with a {_type(first)}")
        return leaf.astype(first.dtype)

    return jax.tree.map(cast, new, old)


def _type(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}"
