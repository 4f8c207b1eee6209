"""The band of a summary that the user has worked on is that of the curves, or is refused."""

import numpy as np
import pytest
import xarray as xr

import jaxagg as ja


@pytest.fixture(scope="module", params=[1e-12, 1, 1e12])
def results(request):
    """Curves and their summary, without the run's last time, for a size of reward."""
    transitions = np.random.default_rng(0).dirichlet(np.ones(3), (3, 2))
    env = ja.MDP.from_arrays(transitions, request.param * np.arange(6.0).reshape(3, 2), horizon=3)

    def run(keep):
        def setup(bonus):
            return env, ja.learners.AQUCB(bonus_scale=bonus)

        result = ja.sweep(setup, {"bonus": [1e-3, 1e-2]}, episodes=40, seeds=8, keep=keep)
        return result.drop_vars("setting").sel(episode=slice(None, 20))

    return run("curves"), run("summary")


@pytest.mark.parametrize(
    "select",
    [lambda r: r, lambda r: r.sel(bonus=0.01, episode=7), lambda r: r.isel(episode=[9, 3]), lambda r: r * 1],
)
def test_a_selection_has_the_band_of_the_curves(results, select):
    curves, summary = (ja.stats.band(select(result), of="reward") for result in results)
    xr.testing.assert_allclose(summary, curves, rtol=1e-6, atol=0)


@pytest.mark.parametrize(
    "change",
    [
        lambda r: r / r.episode,
        lambda r: (r / r.episode).sel(episode=10),
        lambda r: r / 3,
        lambda r: -r,
        lambda r: r + 1,
        lambda r: r - r.isel(bonus=0),
        lambda r: r.mean("bonus"),
        lambda r: r.diff("episode"),
        lambda r: r.coarsen(episode=2).mean(),
        lambda r: r.assign(reward_mean=r.reward_mean / 3),
        lambda r: r.where(r.seed < 4),
        lambda r: r.drop_vars("reward_check") / 3,
    ],
)
def test_arithmetic_is_refused(results, change):
    summary = results[1]
    with pytest.raises(ValueError, match="rescaled"):
        ja.stats.band(change(summary).assign_attrs(summary.attrs), of="reward")


def test_a_summary_from_the_first_release_can_still_be_cut(tmp_path):
    env, learner = ja.envs.river_swim(horizon=3), ja.learners.AQUCB(bonus_scale=0.01)
    summary = ja.run(env, learner, episodes=40, seeds=8, keep="summary")
    old = summary.drop_vars(["regret_check", "reward_check"]).assign_attrs(jaxagg_format=1)
    old.to_netcdf(tmp_path / "old.nc", engine="h5netcdf")
    xr.testing.assert_identical(ja.load(tmp_path / "old.nc"), summary)
    rates = ja.stats.final(summary.drop_vars("setting") / summary.episode)
    np.testing.assert_array_equal(rates, summary.final_regret / 40)
