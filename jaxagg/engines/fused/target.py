"""What the fused engine asks of a kind of device."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Protocol

from .kernel import Limits
from .llvm.emitter import Emitter
from .llvm.layout import Arena
from .recording import Recording


class Call(NamedTuple):
    """The memory of one launch on one device: XLA's buffers, or NumPy's arrays.

    Attributes:
        inputs: In the order of the recording's. The last two are the lanes and the control.
        state: [groups, bytes] of kept tables, or [slots, bytes] if they are not wanted afterwards.
        scratch: [slots, bytes] of the other tables. A slot serves one group after another.
        spare_control: Room for a control with one mark, for trial runs.
        keeps: Whether `state` has a row for each group.
        starts: Whether the lanes start afresh, so that a trial run may overwrite `state`.
    """

    inputs: Sequence[Any]
    records: Any
    state: Any
    scratch: Any
    spare_control: Any
    keeps: bool
    starts: bool

    @property
    def lanes(self) -> int:
        return self.inputs[-2].shape[0]

    @property
    def slots(self) -> int:
        return self.scratch.shape[0]


class Executable(Protocol):
    """A kernel that has been compiled for one kind of device, and for groups of `width` lanes.

    Attributes:
        spare_bytes: The zeros that must follow each parameter and constant.
        failure: Why the device cannot be trusted with this kernel, once a launch has shown that.
    """

    recording: Recording
    width: int
    kept: Arena
    scratch: Arena
    spare_bytes: int
    failure: str | None

    def slots(self, groups: int, slot_bytes: int) -> int:
        """The most groups that one device should have under way at once."""

    def launch(self, context: Any, call: Call) -> None:
        """Runs the kernel, or puts it on the stream of XLA's `context`. It must not use JAX."""


class Target(Hashable, Protocol):
    """A kind of device that kernels can be compiled for."""

    @property
    def limits(self) -> Limits: ...

    @property
    def has_vectors(self) -> bool:
        """Whether it gains from knowing that a value is equal across a group."""

    def width(self, lanes: int, lane_bytes: int) -> int:
        """The lanes in a group, for a device with this many. Raises `TooLarge` if not even one fits."""

    def emitter(self, recording: Recording, width: int) -> Emitter: ...

    def compile(self, recording: Recording, width: int) -> Executable:
        """Raises `Unsupported` if the device refuses the kernel."""
