"""Whole runs on the GPU's back end, which without a GPU runs on Dr.Jit's LLVM target."""

import dataclasses
import os

import numpy as np
import pytest
import xarray as xr
from fused_harness import gpu_backend

import jaxagg as ja
from jaxagg.sweeps import groups

RIVER, STREAM = ja.envs.river_swim(horizon=8), ja.envs.river_swim()
LEARNER = ja.learners.AQUCB(bonus_scale=0.01, planned_episodes=100)


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    if gpu_backend() is None:
        (pytest.fail if os.environ.get("JAXAGG_REQUIRE_DRJIT") else pytest.skip)("no GPU, and no libLLVM 15+")
    monkeypatch.setattr(groups, "find_backend", gpu_backend)
    return gpu_backend()


@pytest.fixture
def launches():
    """A function that describes the kernels launched since it was last called."""
    import drjit as dr

    from jaxagg.engines.fused.gpu.machine import on_launcher

    keep_history = on_launcher(lambda on: dr.set_flag(dr.JitFlag.KernelHistory, on))
    keep_history(True)
    yield lambda: dr.kernel_history([dr.KernelType.JIT])
    keep_history(False)


@pytest.mark.parametrize(
    ("env", "learner", "options"),
    [
        (RIVER, LEARNER, {"episodes": 200, "regret": "exact"}),
        (ja.envs.random_mdp(30, 4, horizon=5), LEARNER, {"episodes": 200}),
        (RIVER, ja.learners.PSRL(), {"episodes": 20}),
        (STREAM, ja.learners.OptimisticQ(bonus_scale=0.01), {"steps": 2000}),
        (STREAM, ja.learners.UCRL2(bonus_scale=0.1), {"steps": 300}),
    ],
)
def test_runs_agree_with_the_cpu(gpu, env, learner, options):
    there, here = (ja.run(env, learner, seeds=21, engine=e, record="q", **options) for e in ("fused", "auto"))
    assert (there.device, here.device) == (gpu.device, "cpu")
    xr.testing.assert_allclose(there, here, rtol=1e-10)


def test_a_run_resumes_to_the_same_bits(tmp_path):
    options = {"seeds": 5, "engine": "fused", "record": "q"}
    ja.run(RIVER, LEARNER, episodes=50, checkpoint=tmp_path, **options)
    resumed = ja.run(RIVER, LEARNER, episodes=100, checkpoint=tmp_path, **options)
    xr.testing.assert_equal(resumed, ja.run(RIVER, LEARNER, episodes=100, **options))


def test_a_segment_is_one_kernel_and_other_values_compile_nothing(launches, monkeypatch):
    monkeypatch.setattr("jaxagg.sweeps.stepping.Stepper.pace", 1e9)
    ja.run(RIVER, LEARNER, episodes=5, seeds=4, engine="fused")
    launches()
    ja.run(RIVER, LEARNER.replace(bonus_scale=0.3), episodes=77, seeds=[5, 6, 9], engine="fused")
    assert [kernel["cache_hit"] for kernel in launches()] == [True, True]  # the start, and one segment


def test_auto_takes_the_gpu_only_for_many_lanes(gpu, monkeypatch):
    monkeypatch.setattr(groups, "_LANES_A_CORE", 8)
    most = 8 * groups.cores.count()
    devices = [ja.run(RIVER, LEARNER, episodes=2, seeds=seeds).device for seeds in (most, most + 1)]
    assert devices == ["cpu", gpu.device]


@pytest.mark.parametrize("limit", [{"table_entries": 95}, {"lane_bytes": 1000}])
def test_tables_too_large_for_the_gpu_run_on_the_cpu(gpu, limit, monkeypatch):
    monkeypatch.setattr(groups, "find_backend", lambda: dataclasses.replace(gpu, **limit))
    result = ja.run(RIVER, LEARNER, episodes=2, engine="fused")
    assert (result.engine, result.device) == ("fused", "cpu")


def test_buffers_share_no_memory_with_numpy(gpu):
    from jaxagg.engines.fused.code import Memory
    from jaxagg.engines.fused.kernel import Kernel

    machine, array = gpu.compile(Kernel(), 16)(16), np.arange(64.0)
    machine.write(buffer := Memory(array.dtype), array)
    array[:] = machine.read(buffer)[:] = -1
    assert machine.read(buffer).tolist() == list(range(64))
