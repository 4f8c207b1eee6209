"""The scan engine: `jit(vmap(...))` through XLA. It runs any JAX code on any device, and is the reference."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ..precision import float64
from ..pytree import Array
from . import cores
from .base import Batch, padded_marks
from .process import Process

# On a CPU each core takes this many lanes at a time, so that their tables stay in its cache.
_TILE_LANES = 128
_NARROWEST = 4  # XLA simplifies away axes of length 1, and then rounds differently
# Tiles already use every core. XLA would share out even the update of one entry, if its table were large.
_ONE_THREAD = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


class ScanEngine:
    name = "scan"
    most_marks = 64

    def __init__(self, process: Process, varies: tuple[bool, ...]) -> None:
        self.process, self.varies, self.devices = process, varies, jax.local_devices()
        first, count = self.devices[0], len(self.devices)
        self.device = first.device_kind if count == 1 else f"{count} × {first.device_kind}"
        stats = first.memory_stats()
        self.free_memory = count * (stats["bytes_limit"] - stats["bytes_in_use"]) if stats else None
        self.start = self._over_lanes(lambda params, seed: jaxpr_as_fun(process.start)(*params, seed))
        self.finish = self._over_lanes(lambda params, state: jaxpr_as_fun(process.finish)(*params, *state))

        def segment(params: list[Array], state: list[Array], marks: Array, count: Array) -> Any:
            return process.segment(params, state, marks, count, jnp.zeros((self.most_marks, process.width)))

        self.segment = self._over_lanes(segment, None, None, donate_argnums=1)

    def _over_lanes(self, function: Callable[..., Any], *shared: None, **options: Any) -> Callable[..., Any]:
        over_seeds = jax.vmap(function, (None, 0, *shared))
        over_both = jax.vmap(over_seeds, ([0 if v else None for v in self.varies], 0, *shared))
        return jax.jit(over_both, compiler_options=_ONE_THREAD, **options)

    def launch(self, batch: Batch, states: Sequence[np.ndarray] | None = None) -> "ScanLanes":
        return ScanLanes(self, batch, states)

    def tile_shape(self, settings: int, seeds: int) -> tuple[int, int]:
        if len(self.devices) > 1 or self.devices[0].platform != "cpu":
            return settings, len(self.devices) * max(math.ceil(seeds / len(self.devices)), _NARROWEST)
        lanes = min(_TILE_LANES, _power_of_two(settings * seeds / cores.count()))
        width = max(min(lanes, _power_of_two(seeds)), _NARROWEST)
        return min(max(lanes // width, 1), settings), width


class ScanLanes:
    """A batch, cut into equal tiles. A tile's seeds are sharded over the devices; tiles run on threads."""

    def __init__(self, engine: ScanEngine, batch: Batch, states: Sequence[np.ndarray] | None) -> None:
        self.engine, self.shape = engine, batch.shape
        mesh, tile = Mesh(engine.devices, "seeds"), engine.tile_shape(*batch.shape)
        everywhere, by_seed = (NamedSharding(mesh, PartitionSpec(*spec)) for spec in ((), (None, "seeds")))
        # Tiles at the edges are filled up with lanes from the start.
        rows, columns = (
            (np.arange(-(-n // k) * k) % n).reshape(-1, k) for n, k in zip(self.shape, tile, strict=True)
        )
        self.tiles = [(row, column) for row in rows for column in columns]
        with float64():
            leaves = list(zip(batch.leaves, engine.varies, strict=True))
            shared = [None if varies else jax.device_put(leaf, everywhere) for leaf, varies in leaves]
            by_row = [
                [
                    jax.device_put(leaf[row], everywhere) if varies else s
                    for (leaf, varies), s in zip(leaves, shared, strict=True)
                ]
                for row in rows
            ]
        self.params = [params for params in by_row for _ in columns]

        def load(number: int) -> list[Array]:
            lanes = np.ix_(*self.tiles[number])
            if states is not None:
                return jax.device_put([leaf[lanes] for leaf in states], by_seed, may_alias=False)
            seeds = jax.device_put(np.broadcast_to(batch.seeds, self.shape)[lanes], by_seed)
            return jax.device_put(engine.start(self.params[number], seeds), by_seed)

        self.tile_states = self._each_tile(load)

    def _each_tile(self, work: Callable[[int], Any]) -> list[Any]:
        def in_float64(number: int) -> Any:
            with float64():
                return work(number)

        return list(cores.threads().map(in_float64, range(len(self.tiles))))

    def _joined(self, per_tile: Callable[[int], list[np.ndarray]]) -> list[np.ndarray]:
        parts = self._each_tile(per_tile)
        wholes = [np.empty((*self.shape, *leaf.shape[2:]), leaf.dtype) for leaf in parts[0]]
        for tile, leaves in zip(self.tiles, parts, strict=True):
            for whole, leaf in zip(wholes, leaves, strict=True):
                whole[np.ix_(*tile)] = leaf
        return wholes

    def advance(self, marks: np.ndarray) -> np.ndarray:
        arguments = padded_marks(marks, self.engine.most_marks)

        def run(number: int) -> list[np.ndarray]:
            state = self.tile_states[number]
            self.tile_states[number], records = self.engine.segment(self.params[number], state, *arguments)
            return [np.array(np.asarray(records)[:, :, : len(marks) - 1])]

        return self._joined(run)[0]

    def states(self) -> list[np.ndarray]:
        return self._joined(lambda number: list(map(np.array, self.tile_states[number])))

    def outputs(self) -> dict[str, np.ndarray]:
        """What the process's `finish` gives for each lane."""
        finish = self.engine.finish
        leaves = self._joined(lambda k: list(map(np.asarray, finish(self.params[k], self.tile_states[k]))))
        return dict(zip(sorted(self.engine.process.outputs), leaves, strict=True))


def _power_of_two(size: float) -> int:
    return 1 << (math.ceil(size) - 1).bit_length()
