"""Result files."""

import csv
import datetime
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jaxagg as ja

ENV = ja.envs.river_swim(horizon=3)
AXES = {
    "mixed": [None, True, "None", 0.5, (1, ("a", None))],
    "text": ["=1+1", 'a,"b"\nε'],
    "flag": [False, True],
    "pair": [(1, 2), (3, 4)],
    "number": [-1, 2.5],
}


def sweep(axes=AXES, **options):
    return ja.sweep(
        lambda **_: (ENV, ja.learners.AQUCB(bonus_scale=0.01)), axes, episodes=4, seeds=3, **options
    )


@pytest.mark.parametrize("options", [{"record": ["q", "counts", "optimism_failed"]}, {"keep": "summary"}])
def test_any_axis_values_survive(options, tmp_path):
    result = sweep(**options)
    for original in (result, result.isel(mixed=4, text=0, flag=1)):
        ja.save(original, tmp_path / "new" / "result.nc")
        xr.testing.assert_identical(ja.load(tmp_path / "new" / "result.nc"), original)
    ja.save(result, tmp_path / "result.nc")
    loaded = ja.load(tmp_path / "result.nc")
    assert {name: repr(loaded[name].values.tolist()) for name in AXES if name != "number"} == {
        name: repr(values) for name, values in AXES.items() if name != "number"
    }
    assert xr.load_dataset(tmp_path / "result.nc").attrs["jaxagg_format"] == 1


def test_a_failed_save_leaves_the_old_file(tmp_path):
    result = sweep({})
    ja.save(result, tmp_path / "result.nc")
    with pytest.raises(TypeError, match="attribute 'unwritable'"):
        ja.save(result.assign_attrs(unwritable=object()), tmp_path / "result.nc")
    assert [path.name for path in tmp_path.iterdir()] == ["result.nc"]
    xr.testing.assert_identical(ja.load(tmp_path / "result.nc"), result)


def test_load_refuses_other_files(tmp_path):
    result, path = sweep({}), tmp_path / "result.nc"
    ja.save(result, path)
    whole = path.read_bytes()
    for content in (
        b"",
        b"not a result",
        whole[:-500],
        whole.replace(result.regret.values.tobytes()[:16], bytes(16)),
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            ja.load(path)
    for attributes, message in [({}, "did not write it"), ({"jaxagg_format": 2}, "upgrade")]:
        result.assign_attrs(attributes).to_netcdf(path, engine="h5netcdf")
        with pytest.raises(ValueError, match=message):
            ja.load(path)


FILLING_DISK = """
import errno, gc, os, resource, sys
import jaxagg as ja
result, size = ja.load(sys.argv[1]), os.path.getsize(sys.argv[1])
for reserves in True, False:
    for room in 0, 300, size // 3, size // 2, size - 2000, size - 100, size - 1:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, -1))
        try:
            ja.save(result.assign(regret=result.regret + 1), sys.argv[1])
        except OSError as error:
            print(error.errno == errno.EFBIG and error.filename == sys.argv[1])
        gc.collect()
    vars(os).pop("posix_fallocate", None)
resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
ja.save(result, sys.argv[2])
"""


def test_a_full_disk_raises_and_the_result_can_be_saved_elsewhere(tmp_path):
    pytest.importorskip("resource")
    result = ja.run(ENV, ja.learners.AQUCB(bonus_scale=0.01), episodes=150, seeds=64)
    paths = [tmp_path / "a.nc", tmp_path / "b.nc"]
    ja.save(result, paths[0])
    done = subprocess.run([sys.executable, "-c", FILLING_DISK, *paths], capture_output=True, text=True)
    assert (done.returncode, done.stdout.split(), done.stderr) == (0, ["True"] * 14, "")
    assert sorted(tmp_path.iterdir()) == paths
    for path in paths:
        xr.testing.assert_identical(ja.load(path), result)


def test_a_change_to_any_byte_is_noticed(tmp_path):
    result, path = sweep({"text": ["first", "second"]}), tmp_path / "result.nc"
    ja.save(result, path)
    whole = path.read_bytes()
    stored = result.episode.values.tobytes(), b"second", b"bonus_scale", b"the optimal value"
    for place in [*map(whole.index, stored), *range(0, len(whole), 97), len(whole) - 70, len(whole) - 1]:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(ValueError, match="damaged"):
            ja.load(path)


def test_a_file_that_another_program_changed_is_refused_until_it_is_saved_again(tmp_path):
    path = tmp_path / "result.nc"
    ja.save(sweep({"k": [None, 1]}), path)
    with h5py.File(path, "r+") as file:
        file["episode"][-1] = 5
    with pytest.raises(ValueError, match="checksum"):
        ja.load(path)
    ja.save(xr.load_dataset(path), path)
    assert ja.load(path).episode.values.tolist() == [1, 2, 3, 5]
    assert ja.load(path).k.values.tolist() == [None, 1]


def test_own_attributes_come_back_as_they_were(tmp_path):
    own = {
        "tuned": True,
        "note": None,
        "empty": "",
        "text": "None\0ε",
        "grid": [1, 2.5],
        "one": ["a"],
        "window": (1, (2, None)),
        "config": {"type": "x", 3: [False, float("inf")]},
        "huge": 2**70,
        "day": datetime.date(2020, 1, 2),
        "source": Path("a/b"),
        "table": np.eye(2, dtype=np.float32),
        "a/b": "slash",
        "_private": "x",
        "scale_factor": 100.0,
        "missing_value": 0,
        "coordinates": "polar",
        "units": "days since tuning",
    }
    result = sweep({"k": [None, "a"]}).assign_attrs(own)
    result["regret"].attrs, result["k"].attrs, result["episode"].attrs = own, own, own
    ja.save(result, tmp_path / "result.nc")
    loaded = ja.load(tmp_path / "result.nc")
    xr.testing.assert_identical(loaded, result)
    for holder in loaded, loaded.regret, loaded.k, loaded.episode, result:
        assert {name: repr(holder.attrs[name]) for name in own} == {k: repr(v) for k, v in own.items()}
    assert xr.load_dataset(tmp_path / "result.nc").attrs["grid"].tolist() == [1, 2.5]


def test_own_variables_come_back_or_are_refused(tmp_path):
    result = sweep({"k": [None, "a"]})
    noted = result.assign(note=("k", np.array([None, 2], object)), verdict=("k", np.array([True, None])))
    ja.save(noted, tmp_path / "result.nc")
    loaded = ja.load(tmp_path / "result.nc")
    assert (loaded.note.values.tolist(), loaded.verdict.values.tolist()) == ([None, 2], [True, None])
    with pytest.raises(ValueError, match="unstack"):
        ja.save(result.stack(lane=["k", "seed"]), tmp_path / "result.nc")


def test_a_table_never_replaces_a_result(tmp_path):
    result = sweep({})
    ja.save(result, tmp_path / "result.h5")
    for name in "result.h5", "new.nc":
        with pytest.raises(ValueError, match="is for a result"):
            ja.export_csv(result, tmp_path / name)
    xr.testing.assert_identical(ja.load(tmp_path / "result.h5"), result)


def test_csv_is_tidy_and_runs_no_formula(tmp_path):
    result = sweep({name: AXES[name] for name in ("text", "number")})
    ja.export_csv(result, tmp_path / "result.csv")
    with open(tmp_path / "result.csv", encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["regret"]) for row in rows] == result.regret.values.ravel().tolist()
    assert {row["text"] for row in rows} == {"'=1+1", 'a,"b"\nε'}
    assert [rows[5][name] for name in ("number", "seed", "episode", "num_cells")] == ["-1.0", "1", "2", "12"]


def test_csv_of_a_summary(tmp_path):
    result = sweep({}, keep="summary")
    ja.export_csv(result, tmp_path / "result.csv")
    table = pd.read_csv(tmp_path / "result.csv")
    np.testing.assert_allclose(table["regret_quantile_0.5"], result.regret_quantiles.sel(quantile=0.5))
    np.testing.assert_allclose(table["reward_mean"], result.reward_mean)
