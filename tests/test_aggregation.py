import functools
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxagg as ja
from jaxagg import aggregation


def bandit(rewards):
    """One state and one stage, so that Q* is `rewards`."""
    shape = 1, len(rewards), 1
    return ja.MDP(np.zeros(shape), np.ones(shape), np.reshape(rewards, shape), horizon=1)


def dense_mdp(seed=0, states=5, actions=3, horizon=4):
    generator = np.random.default_rng(seed)
    probs = generator.dirichlet(np.ones(states), (states, actions))
    successors = np.broadcast_to(np.arange(states), probs.shape)
    return ja.MDP(successors, probs, generator.normal(size=(states, actions, 1)), horizon=horizon)


def spreads(env, cells):
    q = ja.solve(env).q
    return {(h, m): np.ptp(q[h][cells[h] == m]) for h in range(len(q)) for m in np.unique(cells[h])}


@functools.cache
def partitions(size):
    if size == 0:
        return [[]]
    return [[*labels, m] for labels in partitions(size - 1) for m in range(max(labels, default=-1) + 2)]


def every_count_and_error(values):
    for labels in partitions(len(values)):
        groups = [[v for v, m in zip(values, labels, strict=True) if m == k] for k in set(labels)]
        yield len(groups), max(max(group) - min(group) for group in groups)


class Counter(ja.Environment):
    num_observations: int
    horizon: int = 20
    num_actions = 2

    def reset(self, rng):
        return 0, rng.integer(self.num_observations)


class Plane(ja.Environment):
    horizon = 3
    num_actions = 2

    def reset(self, rng):
        return 0, rng.uniform(jnp.arange(2))


tenths = st.lists(st.integers(-20, 20), min_size=1, max_size=6)


@given(tenths, st.integers(0, 20))
def test_by_epsilon_has_the_fewest_cells_of_any_partition(values, epsilon):
    built = aggregation.by_value(bandit(np.array(values) / 10), epsilon=epsilon / 10)
    assert built.num_cells == min(m for m, error in every_count_and_error(values) if error <= epsilon)
    assert built.epsilon <= epsilon / 10 + 1e-14


@given(tenths | st.lists(st.floats(-1, 1), min_size=1, max_size=6), st.integers(1, 7))
def test_by_cells_has_the_least_error_of_any_partition(values, cells):
    built = aggregation.by_value(bandit(values), cells=cells)
    best = min(error for m, error in every_count_and_error(values) if m <= cells)
    assert built.epsilon == pytest.approx(best, abs=1e-13)
    assert built.num_cells <= cells


@pytest.mark.parametrize(("seed", "cells"), list(itertools.product(range(3), [1, 2, 5, 14])))
def test_by_cells_is_least_over_all_stages(seed, cells):
    env = dense_mdp(seed, states=5 + 40 * seed)
    built = aggregation.by_value(env, cells=cells)
    assert built.num_cells <= cells < aggregation.by_value(env, epsilon=built.epsilon - 1e-9).num_cells
    np.testing.assert_array_equal(aggregation.by_value(env, epsilon=built.epsilon).cells, built.cells)


@pytest.mark.parametrize("scale", [1e-20, 1, 1e9])
def test_only_rounding_is_merged_at_zero_epsilon(scale):
    env = bandit(scale * np.array([0.1 + 0.2, 0.3 + 1e-12, 0.3]))
    assert aggregation.by_value(env, epsilon=0).cells.ravel().tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    "build",
    [
        aggregation.identity,
        lambda env: aggregation.by_value(env, epsilon=0.4),
        lambda env: aggregation.by_value(env, cells=4),
        lambda env: aggregation.from_array(env, np.arange(15).reshape(5, 3) % 4),
        lambda env: aggregation.from_partition(env, [0, 1, 1, 0, 2]),
        lambda env: aggregation.random(env, 4),
        lambda env: aggregation.from_function(env, lambda h, s, a: (h + s * a) % 3, 3),
        lambda env: aggregation.grid(env, 0, 5, 2),
    ],
)
def test_builders_measure_what_their_rows_give(build, x64):
    env = dense_mdp()
    built = build(env)
    row = jax.jit(type(built).row)
    cells = np.array([[row(built, np.int32(h), np.int32(s)) for s in range(5)] for h in range(4)])
    truth = spreads(env, cells)
    assert built.epsilon == max(truth.values()) == truth[built.worst_stage, built.worst_cell]
    assert built.num_cells == built.capacity == cells.max() + 1
    assert cells.dtype == built.num_cells.dtype == np.int32
    np.testing.assert_array_equal(aggregation.tabulate(env, built), cells)


def test_a_partition_keeps_actions_apart():
    built = aggregation.from_partition(dense_mdp(states=3, actions=2, horizon=2), [[0, 1, 0], [0, 0, 0]])
    assert built.cells.tolist() == [[[0, 1], [2, 3], [0, 1]], [[0, 1]] * 3]


def test_random_cells_are_balanced_and_follow_the_seed():
    env = dense_mdp()
    first, again, other = (aggregation.random(env, 4, seed).cells for seed in (0, 0, 1))
    assert all(np.bincount(stage.ravel()).tolist() == [4, 4, 4, 3] for stage in first)
    assert (first == again).all() and (first != other).any() and (first[0] != first[1]).any()


def test_identity_needs_no_table(x64):
    built = aggregation.identity(Counter(10**6))
    assert (built.num_cells, built.epsilon) == (2 * 10**6, 0)
    assert sum(map(np.size, jax.tree.leaves(built))) == 2
    assert built.row(0, jnp.int32(7)).tolist() == [14, 15]
    assert (built.row(0, jnp.int64(2**31 + 7)) < 0).all()
    with pytest.raises(ValueError, match="another model"):
        built.check(Counter(10))


@pytest.mark.parametrize("cell", [-1, 4, 2**32 + 1])
def test_a_stray_cell_stays_out_of_range(cell, x64):
    row = aggregation.from_function(Counter(9), lambda h, s, a: s, 4).row(0, jnp.int64(cell))
    assert ((row < 0) | (row >= 4)).all()


def test_grid_agrees_with_digitize(x64):
    built = aggregation.grid(Plane(), [-1, 0], [1, 3], [4, 3])
    points = np.random.default_rng(0).normal(0.5, 2, (200, 2))
    points[:2] = [[np.inf, -np.inf], [1, 3]]
    boxes = 3 * np.digitize(points[:, 0], [-0.5, 0, 0.5]) + np.digitize(points[:, 1], [1, 2])
    np.testing.assert_array_equal(jax.vmap(built.row, (None, 0))(0, points), 2 * boxes[:, None] + [0, 1])
    assert (built.row(0, jnp.array([0.0, np.nan])) < 0).all()
    assert built.num_cells == 24 and math.isnan(built.epsilon)
    assert aggregation.grid(Plane(), 0, 1, 2, epsilon=0.3).epsilon == 0.3


def test_a_measured_epsilon_is_not_lent_to_another_model():
    env, other = dense_mdp(0), dense_mdp(1)
    aggregation.identity(env).check(other)
    for built in (aggregation.by_value(env, cells=3), aggregation.grid(env, 0, 5, 2)):
        built.check(dense_mdp(0))
        for stranger in (other, dense_mdp(horizon=5)):
            with pytest.raises(ValueError, match="another model"):
                built.check(stranger)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (aggregation.by_value, "needs epsilon=, cells= or both"),
        (
            lambda env: aggregation.by_value(env, epsilon=0.1, cells=2),
            r"epsilon=0.1 needs \d+ cells, but cells=2",
        ),
        (lambda env: aggregation.by_value(env, epsilon=-1), "epsilon must lie"),
        (lambda env: aggregation.by_value(env, cells=0), "cells must be at least 1"),
        (lambda env: aggregation.by_value(Plane(), cells=2), "no tables"),
        (lambda env: aggregation.identity(env.replace(horizon=None)), "no horizon"),
        (lambda env: aggregation.identity(Plane()), "integer observations"),
        (lambda env: aggregation.identity(Counter(10**9)), "the limit"),
        (lambda env: aggregation.from_array(env, np.eye(5, 3) * 15), r"cells\[0, 0\] is 15"),
        (lambda env: aggregation.from_array(env, np.zeros(5)), "use from_partition"),
        (lambda env: aggregation.from_partition(env, [0, 1, -1, 0, 0]), r"cells\[2\] is -1"),
        (lambda env: aggregation.from_function(env, lambda h, s, a: s, 4), r"function\[0, 4, 0\] is 4"),
        (lambda env: aggregation.from_function(env, lambda h, s, a: a, 4, epsilon=0), "is measured"),
        (lambda env: aggregation.from_function(Plane(), lambda h, x, a: x[0], 4), "one integer"),
        (lambda env: aggregation.grid(Plane(), [0, 0, 0], 1, 2), "low has shape"),
        (lambda env: aggregation.grid(Plane(), [0, 1], 1, 2), r"high\[1\] is 1"),
        (lambda env: aggregation.grid(Plane(), 0, 1, [2, 2.5]), r"bins\[1\] is 2.5"),
        (lambda env: aggregation.grid(Plane(), 0, 1, 10**10), "the limit"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build(dense_mdp())
