"""A compiled kernel as a JAX operation. Every fused run, on every device, goes through it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.sharding import AbstractMesh, Mesh, PartitionSpec

from ...pytree import Array
from ..base import aligned_zeros
from .recording import control
from .target import Call, Executable

LANES = "lanes"  # the name of the axis of a mesh of devices
_BYTE, _FLOAT = np.dtype(np.uint8), np.dtype(np.float64)


@dataclass(frozen=True)
class Operation:
    """A function from a kernel's inputs and the lanes' state to their next state and their records.

    Without a state, it starts the lanes. Its sizes are those on one device.

    Attributes:
        entries: The room for records.
        keeps: Whether the next state is wanted. If not, only the lanes that are under way take memory.
        mesh: The devices among which the lanes are divided, if there are several.
    """

    executable: Executable
    groups: int
    slots: int
    entries: int
    keeps: bool
    mesh: Mesh | AbstractMesh | None = None

    @classmethod
    def sized(
        cls,
        executable: Executable,
        lanes: int,
        entries: int,
        keeps: bool,
        mesh: Mesh | AbstractMesh | None = None,
    ) -> Self:
        """The operation for this many lanes on each device, with as many slots as suit it now."""
        groups, slot_bytes = lanes // executable.width, executable.scratch.size
        slots = executable.slots(groups, slot_bytes if keeps else slot_bytes + executable.kept.size)
        return cls(executable, groups, slots, entries, keeps, mesh)

    def __call__(self, inputs: Sequence[Array], state: Array | None = None) -> tuple[Array, Array]:
        """The operation on JAX's arrays or tracers. XLA owns every buffer, and updates the state in place."""
        if self.mesh is None:
            return self._on_one_device(inputs, state)
        whole, divided = PartitionSpec(), PartitionSpec(LANES)
        specs = [*[whole] * (len(inputs) - 2), divided, whole], divided
        on_each = jax.shard_map(
            self._on_one_device, mesh=self.mesh, in_specs=specs, out_specs=divided, check_vma=False
        )
        return on_each(list(inputs), state)

    def on_host(self, inputs: Sequence[np.ndarray], state: np.ndarray | None = None) -> tuple[Array, Array]:
        """The same launch on NumPy's arrays, for a CPU's kernel. It overwrites `state`.

        With nothing for XLA to compile, a first result comes sooner, and a forked process cannot hang.
        """
        wanted, *others = self._results()
        results = [aligned_zeros(wanted.shape, wanted.dtype) if state is None else state]
        results += [aligned_zeros(other.shape, other.dtype) for other in others]
        self._launch(None, results, inputs, starts=state is None)
        return results[0], results[1]

    def _results(self) -> list[jax.ShapeDtypeStruct]:
        """The state and the records, and then memory that only the launch uses."""
        spare_control = control([0, 1], starts=True)
        return [
            jax.ShapeDtypeStruct(
                (self.groups if self.keeps else self.slots, self.executable.kept.size), _BYTE
            ),
            jax.ShapeDtypeStruct((self.entries,), _FLOAT),
            jax.ShapeDtypeStruct((self.slots, self.executable.scratch.size), _BYTE),
            jax.ShapeDtypeStruct(spare_control.shape, spare_control.dtype),
        ]

    def _launch(self, context: Any, results: Sequence[Any], inputs: Sequence[Any], starts: bool) -> None:
        state, records, scratch, spare_control = results
        call = Call(inputs, records, state, scratch, spare_control, self.keeps, starts)
        self.executable.launch(context, call)

    def _on_one_device(self, inputs: Sequence[Array], state: Array | None) -> tuple[Array, Array]:
        count, starts = len(inputs), state is None  # the callback outlives this trace, so it holds no tracer

        def callback(context: Any, results: Sequence[Any], *operands: Any) -> None:
            self._launch(context, results, operands[:count], starts)

        call = buffer_callback(callback, self._results(), input_output_aliases=None if starts else {count: 0})
        results = call(*inputs) if starts else call(*inputs, state)
        return results[0], results[1]
