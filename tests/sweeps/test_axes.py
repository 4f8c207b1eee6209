"""Axis values come back as they were given, and can be selected."""

import inspect

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jaxagg as ja

PAIR = ja.envs.river_swim(horizon=3), ja.learners.AQUCB(bonus_scale=0.01)


def forms(values, folder):
    """A result, its checkpoint, its file and its band."""
    result = ja.sweep(lambda k: PAIR, {"k": values}, episodes=2, seeds=2, checkpoint=folder / "checkpoint")
    ja.save(result, folder / "result.nc")
    return result, ja.load(folder / "checkpoint"), ja.load(folder / "result.nc"), ja.stats.band(result)


@pytest.mark.parametrize(
    "values",
    [[None, "smooth"], ["a", None, "nan"], [None, 0.5], [2**53 + 1, 0.5], [-1, 2**63], [(1, 2), None]],
)
def test_values_come_back_and_select_their_setting(values, tmp_path):
    for found in forms(values, tmp_path):
        assert repr(found.k.values.tolist()) == repr(values)
        for value in values:
            assert found.sel(k=value).k.item() == value


@pytest.mark.parametrize("container", [jnp.array, np.array, pd.Series])
def test_float32_values_are_selected_as_typed_or_as_given(container, tmp_path):
    given = np.float32([0.001, 0.01, 0.1])
    for found in forms(container(given), tmp_path):
        for position, typed in enumerate([0.001, 0.01, 0.1]):
            assert found.sel(k=typed).k == found.sel(k=given[position]).k == given[position]
        assert found.sel(k=[0.1, 0.001]).sizes["k"] == found.sel(k=slice(0.01, 0.1)).sizes["k"] == 2


def test_narrow_floats_among_other_values_are_labelled_as_typed():
    values = [None, np.float32(0.01), np.float16(0.1), jnp.bfloat16(0.3), (np.float32(0.1), 2)]
    result = ja.sweep(lambda k: PAIR, {"k": values}, episodes=2)
    assert result.k.values.tolist() == [None, 0.01, 0.1, 0.3, (0.1, 2)]


def test_no_axis_has_the_name_of_an_option_of_selection():
    options = {*inspect.signature(xr.Dataset.sel).parameters, *inspect.signature(xr.Dataset.isel).parameters}
    for name in options - {"indexers_kwargs"}:
        with pytest.raises(ValueError, match="could not be selected"):
            ja.sweep(lambda **_: PAIR, {name: [1]}, episodes=2)
