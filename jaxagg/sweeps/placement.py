"""The choice of an engine, and of the devices that it runs on."""

import functools
import math
from typing import NamedTuple

import jax
import numpy as np

from ..engines import devices, host
from ..engines.base import Engine, TooLarge, Unsupported, without_fusing
from ..engines.fused.engine import FusedEngine
from ..engines.scan import ScanEngine
from ..precision import cpu_device
from . import memory
from .groups import Group

LANES_A_CORE = 64  # up to here a GPU cannot win: its threads are over 100 times slower than a core
_scan_engine = functools.lru_cache(64)(ScanEngine)
_fused_engine = functools.lru_cache(64)(FusedEngine)


class Placement(NamedTuple):
    """An engine's name, and whether it runs on JAX's local devices or on the host's cores."""

    name: str
    on_host: bool = False

    def engine(self, group: Group) -> Engine:
        where = () if self.on_host else tuple(jax.local_devices())
        return (_scan_engine if self.name == "scan" else _fused_engine)(group.process, group.varies, where)


def output_engine(group: Group) -> ScanEngine:
    """What computes `record=`. It is on a CPU, so it takes no device memory and its bits never vary."""
    return _scan_engine(group.process, group.varies, (cpu_device() or jax.local_devices()[0],))


def place(group: Group, wanted: str, settings: int, seeds: int) -> tuple[Placement, str | None]:
    """Where a group should run and, if that leaves out a GPU or the fused engine, a line that says why."""
    first, note = jax.local_devices()[0], None
    on_devices, on_host = Placement("fused"), Placement("fused", on_host=True)
    if devices.has_unused_gpu():
        note = 'using the CPU, because JAX does not use this machine\'s GPU; "jaxagg doctor" says more'
    if wanted == "scan":
        return Placement("scan"), note
    if not devices.is_accelerator(first):
        candidates = [on_devices if jax.local_device_count() > 1 else on_host]
    elif not devices.is_nvidia(first):
        candidates, note = (
            [on_host],
            f"using the CPU, because the fused engine cannot use a {first.device_kind}",
        )
    elif wanted == "auto" and min(settings * seeds, memory.most_on_host(group)) <= (
        few := LANES_A_CORE * host.cores()
    ):
        candidates = [on_host, on_devices]
        note = f"using the CPU, because a GPU is slower for up to {few:,} lanes at a time"
    else:
        candidates = [on_devices, on_host]
    for candidate in candidates:
        try:
            _try_out(candidate, group, settings * seeds, seeds)
        except Unsupported as error:
            refusal, note = error, f"using the CPU, because the fused engine cannot handle {error}"
            if not isinstance(error, TooLarge):  # no other device would do better
                break
        else:
            return candidate, note if candidate.on_host or len(candidates) == 1 else None
    return Placement("scan"), without_fusing(wanted, refusal)


def _try_out(placement: Placement, group: Group, lanes: int, seeds: int) -> None:
    """Raises `Unsupported` unless the group can be fused there. A GPU must also pass its check."""
    engine = placement.engine(group)
    assert isinstance(engine, FusedEngine)
    settings = np.array(list(group.settings)[:2])
    recording, _ = engine.recorded(group.batch(settings, np.zeros(seeds, np.uint32)))
    shares = max(len(engine.devices), 1)
    width = engine.target.width(math.ceil(lanes / shares), recording.lane_bytes)
    if engine.devices and devices.is_accelerator(engine.devices[0]):
        few = min(lanes, 2 * width * shares)
        try:
            engine.launch(group.batch(settings, np.arange(math.ceil(few / len(settings)), dtype=np.uint32)))
        except MemoryError:
            raise TooLarge("tables for which the GPU has no memory left") from None
