"""`jaxagg doctor`: what this machine offers, found by running on it."""

import collections
import importlib.util
import platform
import shutil

import jax
import numpy as np

from .. import envs, learners
from ..engines.fused.backend import find_backend
from ..sweeps import memory
from ..sweeps.api import run
from ..sweeps.describe import versions

_EXTRAS = ("gymnasium", "gymnax", "dask")


def examine() -> None:
    """Raises if an engine does not work."""
    _line("versions", f"{versions()}, Python {platform.python_version()}")
    _line("machine", f"{platform.platform()}, {memory.size_text(memory.free_memory())} free")
    devices = collections.Counter(device.device_kind for device in jax.local_devices())
    _line("devices", ", ".join(f"{count} x {kind}" for kind, count in devices.items()))
    if jax.default_backend() == "cpu" and shutil.which("nvidia-smi"):
        _line("advice", 'JAX is not using an NVIDIA GPU. If there is one, pip install "jax[cuda12]"')
    _line("extras", ", ".join(f"{n} {'yes' if importlib.util.find_spec(n) else 'no'}" for n in _EXTRAS))
    reference = _trial("scan")
    _line("scan", f"works, on {jax.local_devices()[0].device_kind}")
    backend = find_backend()
    if not np.allclose(_trial("fused"), reference, rtol=1e-9, atol=0):
        raise RuntimeError("the fused engine disagrees with scan on this machine. Use --engine scan")
    _line("fused", f"works, on {backend.device}, and agrees with scan")
    if backend.device != "cpu":
        _line(
            "limit", f"a lane's tables may take {backend.lane_bytes >> 10:,} KiB; larger ones run on the CPU"
        )


def _trial(engine: str) -> np.ndarray:
    env, learner = envs.river_swim(horizon=6), learners.AQUCB(bonus_scale=0.01)
    return run(env, learner, episodes=20, seeds=4, engine=engine, progress=False)["regret"].values


def _line(name: str, value: str) -> None:
    print(
        f"{name + ':':10}{value}", flush=True
    )  # a trial that aborts the process must not take these with it
