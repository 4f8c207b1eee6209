"""How much memory a run needs, and how many lanes fit in a batch."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ..engines import devices, host
from ..engines.base import Engine
from ..results.dataset import QUANTILES
from .groups import Group

# Small enough to copy and write in about a second, which is what an interrupt has to wait for.
_BATCH_BYTES, _ACCELERATOR_BATCH_BYTES = 128 << 20, 1 << 30
_BATCH_LANES, _ACCELERATOR_BATCH_LANES = 1 << 15, 1 << 20
_BUSY_LANES = 1 << 14  # with fewer, an accelerator is mostly waiting
_COPIES = 4  # of a batch that exist at once: on the device, coming out of a kernel, on the host, in the piece


class Accelerators(NamedTuple):
    """The devices that an engine runs on, where they have memory of their own.

    Attributes:
        free_bytes: On the fullest of them.
        working_bytes: What each lane needs there during a segment, besides its state and records.
    """

    number: int
    free_bytes: int
    working_bytes: int

    @classmethod
    def of(cls, engine: Engine) -> "Accelerators | None":
        free = devices.free_memory(engine.devices)
        return cls(len(free), min(free), engine.working_bytes) if free else None


def size_text(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"


def _bytes(specs: Iterable[Any]) -> int:
    return sum(spec.size * spec.dtype.itemsize for spec in specs)


def output_bytes(group: Group) -> int:
    return _bytes(group.process.outputs.values())


def lane_bytes(group: Group, points: int) -> int:
    """A lane's state, records and outputs."""
    return _bytes(group.process.state) + 8 * group.process.width * points + output_bytes(group)


def fitting_result_bytes(
    settings: int, seeds: int, points: int, keep: str, is_shard: bool, outputs: int = 0
) -> int:
    """The size of the result, with `outputs` bytes recorded for each lane. Raises if it cannot fit."""
    size = settings * seeds * (16 * (points if keep == "curves" else 1) + outputs) + 24 * seeds
    if keep == "summary":
        histogram = (300 + 16 * min(seeds, 2048)) * is_shard  # only a shard keeps them to the end
        size += 2 * settings * points * (16 * (len(QUANTILES) + 3) + histogram)
    if size > 0.8 * (free := host.free_memory()):
        remedies = ['keep="summary"'] * (keep == "curves" and seeds > 32) + ["less in record="] * bool(
            outputs
        )
        raise ValueError(
            f"the result would take {size_text(size)}, and {size_text(free)} of memory is free. "
            f"Use {', '.join([*remedies, 'fewer points in save_at='])}, or fewer seeds or settings"
        )
    return size


def most_on_host(group: Group) -> int:
    """The most lanes of which the host has room for a batch, wherever it runs."""
    return host.free_memory() // (2 * _COPIES * lane_bytes(group, 1))


def batch_lanes(group: Group, points: int, seeds: int, accelerators: Accelerators | None) -> int:
    """The most lanes to run at once, on some accelerators or else on the host."""
    varying = _bytes(spec for spec, varies in zip(group.process.params, group.varies, strict=True) if varies)
    each, room = lane_bytes(group, points), host.free_memory() / _COPIES
    if each > room:
        raise ValueError(
            f"one lane needs {size_text(each)}, and there is room for {size_text(room)}. Use fewer cells"
        )
    each += varying // seeds
    if accelerators is None:  # large lanes get some more room, so that every core has a vector of them
        most_bytes = np.clip(16 * host.cores() * each, _BATCH_BYTES, 4 * _BATCH_BYTES)
        return int(np.clip(min(room / 2, most_bytes) // each, 1, _BATCH_LANES))
    # Half of a device's memory is left for the model, the kernel's scratch tables and the user's own arrays.
    fitting = accelerators.free_bytes // 2 // (each + accelerators.working_bytes)
    wanted = np.clip(_ACCELERATOR_BATCH_BYTES // each, _BUSY_LANES, _ACCELERATOR_BATCH_LANES)
    return max(int(min(accelerators.number * min(fitting, wanted), room / 2 // each)), 1)
