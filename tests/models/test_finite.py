import re
import tracemalloc

import jax
import numpy as np
import pytest
import scipy.sparse

import jaxagg as ja

GOOD = {
    "successors": [[[0, 1]], [[1, 0]]],
    "probs": [[[0.5, 0.5]], [[1.0, 0.0]]],
    "rewards": [[[0.0, 1.0]], [[0.5, 99.0]]],
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"probs": [[[0.5, 0.5]], [[0.9, 0]]]}, "probs[1, 0] sums to 0.9"),
        ({"probs": [[[1.5, -0.5]], [[1, 0]]]}, "probs[0, 0, 1] is -0.5"),
        ({"probs": [[1.0]]}, "probs must have shape"),
        ({"probs": np.full((3, 2, 1, 2), 0.5), "horizon": 2}, "probs has 3 stages, but horizon is 2"),
        ({"successors": [[[0, 2]], [[1, 0]]]}, "successors[0, 0, 1] is 2"),
        ({"successors": [[[0, 0.5]], [[1, 0]]]}, "successors[0, 0, 1] is 0.5"),
        ({"successors": [[[0]], [[1]]]}, "successors has shape"),
        ({"rewards": [[[0]], [[np.inf]]]}, "rewards[1, 0, 0] is inf"),
        ({"rewards": np.zeros((2, 2, 1))}, "rewards has shape (2, 2, 1)"),
        ({"start": 2}, "start must be at most 1"),
        ({"start": [0.5, 0.4]}, "start sums to 0.9"),
        ({"start": [1, 0, 0]}, "start must be a state or 2 probabilities"),
        ({"horizon": 0}, "horizon must be at least 1"),
        ({"horizon": 2**28}, "the limit is"),
        ({"reward_range": (1, 1)}, "reward_range must be (low, high)"),
        ({"state_names": ("a",)}, "state_names must have 2 names, not 1"),
    ],
)
def test_bad_tables_are_refused_by_name(change, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        ja.MDP(**GOOD | change)


@pytest.mark.parametrize(
    ("rewards", "expected"),
    [([0.2, 0.4], (0, 1)), ([-1, 3], (-1, 3)), ([2, 5], (2, 5)), ([4, 4], (0, 4)), ([-2, -2], (-2, 0))],
)
def test_default_reward_range(rewards, expected):
    assert ja.MDP(**GOOD | {"rewards": np.reshape(rewards, (2, 1, 1))}).reward_range == expected


def test_an_impossible_outcome_does_not_widen_the_reward_range():
    assert ja.MDP(**GOOD).reward_range == (0, 1)


def test_tables_are_private_and_frozen():
    probs = np.array(GOOD["probs"])
    model = ja.MDP(**GOOD | {"probs": probs})
    probs[0] = 0
    assert model.probs[0, 0, 0, 0] == 0.5
    with pytest.raises(ValueError, match="read-only"):
        model.probs[0] = 0


def test_the_digest_follows_behaviour_and_not_names():
    model = ja.MDP(**GOOD)
    assert model.replace(name="other").digest == model.digest
    changes = {"start": 1}, {"horizon": 3}, {"reward_range": (0, 2)}, {"rewards": np.zeros((2, 1, 1))}
    assert len({model.digest, *(model.replace(**change).digest for change in changes)}) == 5


def test_models_of_one_size_share_a_compilation():
    first, second = (ja.envs.random_mdp(4, 2, seed=seed).replace(name=str(seed)) for seed in (0, 1))
    assert jax.tree.structure(first) == jax.tree.structure(second)


def test_a_default_reward_range_follows_new_rewards_and_a_chosen_one_stays():
    river = ja.envs.river_swim()
    assert river.replace(rewards=10 * river.rewards).reward_range == (0, 10)
    assert river.replace(reward_range=(-5, 20)).replace(rewards=10 * river.rewards).reward_range == (-5, 20)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
@pytest.mark.parametrize("ends", [(0, 0.999), (0.001, 1)])
def test_a_range_that_does_not_hold_the_rewards_is_refused_at_any_scale(scale, ends):
    scaled = GOOD | {"rewards": scale * np.array(GOOD["rewards"])}
    assert ja.MDP(**scaled, reward_range=(0, scale)).rewards_in_range
    with pytest.raises(ValueError, match="but the rewards run from 0 to"):
        ja.MDP(**scaled, reward_range=scale * np.array(ends))
    assert not ja.MDP(
        **scaled, reward_range=scale * np.array(ends), allow_outside_range=True
    ).rewards_in_range


def test_rounding_does_not_put_a_reward_outside_its_range():
    assert ja.MDP(**GOOD | {"rewards": np.full((2, 1, 1), 0.1, np.float32)}, reward_range=(0, 0.1))


def test_the_stations_choice_of_unscaled_rewards_covers_nothing_else():
    station = ja.envs.service_rate()
    assert station.digest == station.replace(name="other").digest == "89b7ecda62a52cba"
    assert ja.envs.service_rate(reward_range=None).reward_range == (-0.5, 1)
    for build in (
        lambda: station.replace(rewards=100 * station.rewards),
        lambda: station.replace(reward_range=(0, 0.5)),
        lambda: ja.envs.service_rate(reward_range=(0, 2)),
        lambda: ja.envs.with_reward(station, ja.agent_state.customer_present(), lambda s, a, o: o, (0, 2)),
    ):
        with pytest.raises(ValueError, match="but the rewards run from"):
            build()


@pytest.mark.parametrize(
    "build",
    [
        lambda: ja.envs.river_swim(10**7, horizon=1000),
        lambda: ja.envs.random_mdp(10**7, 2, horizon=1000),
        lambda: ja.envs.grid_world(2000, horizon=1000),
        lambda: ja.MDP(*[np.broadcast_to(1.0, (10**5, 10**5, 1))] * 3),
        lambda: ja.MDP.from_arrays(scipy.sparse.coo_array((10**10, 10**5)), 0),
    ],
)
def test_an_oversize_model_is_refused_before_it_is_allocated(build):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="the limit is"):
            build()
        assert tracemalloc.get_traced_memory()[1] < 1e7
    finally:
        tracemalloc.stop()
