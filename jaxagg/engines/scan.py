"""The scan engine: `jit(vmap(...))` through XLA. It runs any JAX code on any device, and is the reference."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ..precision import float64
from ..pytree import Array
from . import devices, host
from .base import Batch, power_of_two, power_of_two_within
from .process import Process, working_bytes

# On a CPU each core takes this many lanes at a time, so that their tables stay in its cache.
_TILE_LANES = 128
_NARROWEST = 4  # XLA simplifies away axes of length 1, and then rounds differently
# Tiles already use every core. XLA would share out even the update of one entry, if its table were large.
_ONE_THREAD = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


class ScanEngine:
    name = "scan"
    most_marks = 64

    def __init__(self, process: Process, varies: tuple[bool, ...], where: tuple[devices.Device, ...]) -> None:
        self.process, self.varies, self.devices = process, varies, where
        self.device = devices.described(where)
        self.working_bytes = working_bytes(process.advance) + 8 * self.most_marks * process.width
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
        count = len(self.devices)
        if count > 1 or devices.is_accelerator(self.devices[0]):
            shape = batch.settings, count * max(math.ceil(len(batch.seeds) / count), _NARROWEST)
        else:
            shape = _small_tile(batch, _TILE_LANES)
        return ScanLanes(self, Tiles(self, batch, shape), states)

    def outputs(self, batch: Batch, states: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """What the process's `finish` gives for each lane. Only a tile for each core is on the device."""
        room = min([host.free_memory(), *devices.free_memory(self.devices)]) / (4 * host.cores())
        fitting = power_of_two_within(int(room / working_bytes(self.process.finish)))
        tiles = Tiles(self, batch, _small_tile(batch, min(_TILE_LANES, fitting)))
        leaves = tiles.joined(lambda k: self.finish(tiles.params[k], tiles.cut(k, states)))
        return dict(zip(sorted(self.process.outputs), leaves, strict=True))


def _small_tile(batch: Batch, most_lanes: int) -> tuple[int, int]:
    lanes = min(most_lanes, power_of_two(math.prod(batch.shape) / host.cores()))
    width = max(min(lanes, power_of_two(len(batch.seeds))), _NARROWEST)
    return min(max(lanes // width, 1), batch.settings), width


class Tiles:
    """A batch, cut into equal rectangles. A tile's seeds are sharded over the devices; tiles run on threads.

    Attributes:
        params: Each tile's, on the devices.
    """

    def __init__(self, engine: ScanEngine, batch: Batch, shape: tuple[int, int]) -> None:
        self.batch, mesh = batch, Mesh(engine.devices, "seeds")
        everywhere, self.by_seed = (NamedSharding(mesh, PartitionSpec(*s)) for s in ((), (None, "seeds")))
        # Tiles at the edges are filled up with lanes from the start.
        rows, columns = (
            (np.arange(-(-n // k) * k) % n).reshape(-1, k) for n, k in zip(batch.shape, shape, strict=True)
        )
        self.lanes = [np.ix_(row, column) for row in rows for column in columns]
        with float64(), devices.raising_memory_errors():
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

    def cut(self, number: int, arrays: Sequence[np.ndarray]) -> list[Array]:
        """One tile's part of some arrays [settings, seeds, ...], on the devices."""
        return jax.device_put([array[self.lanes[number]] for array in arrays], self.by_seed, may_alias=False)

    def each(self, work: Callable[[int], Any]) -> Iterator[Any]:
        """`work(number)` for each tile in order, done on the host's threads."""

        def in_float64(number: int) -> Any:
            with float64(), devices.raising_memory_errors():
                return work(number)

        return host.threads("scan").map(in_float64, range(len(self.lanes)))

    def joined(self, work: Callable[[int], Sequence[Array]]) -> list[np.ndarray]:
        """The arrays that `work` gives for each tile, put together as [settings, seeds, ...]."""
        wholes: list[np.ndarray] = []
        for lanes, parts in zip(self.lanes, self.each(lambda k: list(map(np.array, work(k)))), strict=True):
            wholes = wholes or [np.empty((*self.batch.shape, *part.shape[2:]), part.dtype) for part in parts]
            for whole, part in zip(wholes, parts, strict=True):
                whole[lanes] = part
        return wholes


class ScanLanes:
    def __init__(self, engine: ScanEngine, tiles: Tiles, states: Sequence[np.ndarray] | None) -> None:
        def load(number: int) -> list[Array]:
            if states is not None:
                return tiles.cut(number, states)
            (seeds,) = tiles.cut(number, [np.broadcast_to(tiles.batch.seeds, tiles.batch.shape)])
            return jax.device_put(engine.start(tiles.params[number], seeds), tiles.by_seed)

        self.engine, self.tiles, self.tile_states = engine, tiles, list(tiles.each(load))

    def advance(self, marks: np.ndarray) -> np.ndarray:
        engine, count = self.engine, len(marks) - 1
        padded = np.pad(marks.astype(np.int32), (0, engine.most_marks - count))  # so that shapes never change

        def run(number: int) -> list[Array]:
            params, state = self.tiles.params[number], self.tile_states[number]
            self.tile_states[number], records = engine.segment(params, state, padded, np.int32(count))
            if devices.is_accelerator(engine.devices[0]):  # XLA compiles for each length that it cuts
                records = jax.lax.slice_in_dim(records, 0, power_of_two(count), axis=2)
            return [np.asarray(records)[:, :, :count]]

        return self.tiles.joined(run)[0]

    def states(self) -> list[np.ndarray]:
        return self.tiles.joined(self.tile_states.__getitem__)
