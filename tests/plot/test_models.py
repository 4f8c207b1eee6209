import numpy as np
import pytest

import jaxagg as ja


def test_boxes_span_their_cells_and_never_overlap():
    env = ja.envs.river_swim(horizon=3)
    cells, q = ja.aggregation.random(env, 4), ja.solve(env).q
    boxes, dots, worst = ja.plot.aggregation(env, cells).axes[0].collections
    extents = [path.get_extents() for path in boxes.get_paths()]
    members = [q[h][cells.cells[h] == m] for h in range(3) for m in range(4)]
    assert [(box.y0, box.y1) for box in extents] == [(values.min(), values.max()) for values in members]
    inner = [box.shrunk(0.99, 0.99).translated(1e-9, 1e-9) for box in extents if box.height]
    assert all(sum(box.overlaps(other) for other in inner) == 1 for box in inner)
    assert worst.get_paths()[0].get_extents().height == cells.epsilon
    np.testing.assert_array_equal(dots.get_offsets()[:, 1], q.ravel())


def arrows(figure):
    quiver = figure.axes[0].collections[0]
    return set(zip(quiver.Y, quiver.X, np.sign(quiver.V), np.sign(quiver.U), strict=True))


@pytest.mark.parametrize("horizon", [6, None])
def test_optimal_arrows_lead_round_the_wall(horizon):
    figure = ja.plot.policy(ja.envs.grid_world(["S#G", "..."], horizon, slip=0))
    assert arrows(figure) == {(0, 0, 1, 0), (1, 0, 0, 1), (1, 1, 0, 1), (1, 2, -1, 0)}
    assert figure.axes[0].yaxis_inverted() and figure.axes[0].images[0].get_array().mask[0, 1]


def test_a_given_policy_is_shown_at_its_stage_with_its_own_value():
    env = ja.envs.grid_world(["S.G"], horizon=3, slip=0)
    figure = ja.plot.policy(env, np.array([[0, 0, 0], [3, 1, 0], [0, 0, 0]]), stage=1)
    assert arrows(figure) == {(0, 0, 0, -1), (0, 1, 0, 1)}
    assert figure.axes[0].images[0].get_array().tolist() == [[0, 1, 2]]


def test_a_policy_needs_a_grid():
    with pytest.raises(ValueError, match="grid_world"):
        ja.plot.policy(ja.envs.river_swim(horizon=3))


def blocked(reward, horizon):
    """A corridor in which moving up, which goes nowhere, pays `reward`."""
    env = ja.envs.grid_world(["S.G"], horizon, slip=0)
    return env.replace(rewards=np.where(np.arange(4)[:, None] == 0, reward, env.rewards))


@pytest.mark.parametrize("reward", [-np.inf, -1e12])
def test_a_missing_or_ruinous_action_makes_no_others_tie(reward):
    assert arrows(ja.plot.policy(blocked(reward, horizon=4))) == {(0, 0, 0, 1), (0, 1, 0, 1)}


def test_missing_actions_have_no_dot_and_are_counted():
    env = blocked(-np.inf, horizon=2)
    figure = ja.plot.aggregation(env, ja.aggregation.identity(env))
    q = ja.solve(env).q
    np.testing.assert_array_equal(figure.axes[0].collections[1].get_offsets()[:, 1], q[..., 1:].ravel())
    assert "(6 not offered)" in figure.axes[0].get_legend().get_texts()[0].get_text()


def test_mirrored_moves_tie_all_along_the_diagonal():
    drawn = arrows(ja.plot.policy(ja.envs.grid_world(30)))
    assert all({(k, k, 1, 0), (k, k, 0, 1)} <= drawn for k in range(29))
