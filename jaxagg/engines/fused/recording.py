"""Records a process as one kernel, which can start its lanes and then runs a segment."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun

from ...precision import float64
from ...pytree import Array
from ..process import Process
from .code import U32, Memory, accesses
from .interpreter import Frame, overwrite
from .kernel import Kernel, Limits
from .lowering import lower
from .program import Constant, Program, Var
from .values import REGISTER_LIMIT, Bytes, Registers, Shared, Sink, Table, Value, stored_as

MOST_ENTRIES = 2**31 - 1  # in a buffer or a table, since positions are 32-bit
_MOST_MARKS = 2**29  # The kernel takes its control and records to be this long, and uses only their starts.
_COUNT, _FIRST_MARK = 1, 2


def control(marks: Sequence[int] | np.ndarray, starts: bool, room: int = 0) -> np.ndarray:
    """The input that tells a kernel whether to start its lanes, and to run from `marks[0]` through the rest.

    It is padded to the length that it would have with `room` marks after the first.
    """
    entries = np.zeros(_FIRST_MARK + max(len(marks), room + 1), np.int32)
    entries[0], entries[_COUNT], entries[_FIRST_MARK:][: len(marks)] = starts, len(marks) - 1, marks
    return entries


@functools.lru_cache(64)
def program_of(process: Process) -> Program:
    """(*params, *state, seed, control, records) → (*state, records)"""

    def segment(params: list[Array], state: list[Array], seed: Array, control: Array, records: Array) -> Any:
        start = functools.partial(jaxpr_as_fun(process.start), *params, seed)
        state = jax.lax.cond(control[0] != 0, lambda _: start(), lambda state: state, state)
        return process.segment(params, state, control[_FIRST_MARK:], control[_COUNT], records)

    marks = jax.ShapeDtypeStruct((_MOST_MARKS,), np.int32)
    records = jax.ShapeDtypeStruct((_MOST_MARKS, process.width), np.float64)
    with float64():
        return lower(jax.make_jaxpr(segment)(process.params, process.state, np.uint32(0), marks, records))


class Form(NamedTuple):
    """How a parameter is given to a kernel.

    Attributes:
        column: If the parameter has several rows, the column of the lanes' buffer that holds a lane's row.
        packed: Whether it comes from `Bytes.packed`.
        is_common: Whether neighbouring lanes have the same row, so that a vector can read it as one.
    """

    column: int | None
    packed: bool
    is_common: bool


class Recording:
    """A kernel, whose kept tables are the lanes' states, and the buffers that it reads and writes.

    Attributes:
        inputs: The buffers of the parameters and constants that it reads, then the lanes, then the control.
            The lanes' buffer is [lanes, columns]: each lane's seed, and then one or more row numbers.
        used: The positions of those parameters among the process's.
        constants: The values of those constants.
        records: [lanes, marks, process.width], flat.
        lane_bytes: The size of one lane's tables.
    """

    def __init__(self, process: Process, forms: tuple[Form, ...], limits: Limits) -> None:
        self.process, self.forms, program = process, forms, program_of(process)
        kernel = self.kernel = Kernel(limits)
        *states, seed, marks, records = program.inputs[len(forms) :]
        columns = 1 + max((form.column or 1 for form in forms), default=1)
        lanes = self._shared(Var((columns,), U32), kernel.lane)
        common = Shared(kernel, lanes, lanes.buffer, kernel.make("neighbour", U32, ()))
        rows = [
            (common if form.is_common else lanes).at((form.column,)) if form.column else 0 for form in forms
        ]
        params = list(map(self._shared, program.inputs, rows, (form.packed for form in forms)))
        tables = [Table(kernel, var, kept=True) for var in states]
        orders, self.records = self._shared(marks), Memory(records.dtype)
        sink = Sink(kernel, records, self.records, orders.at((_COUNT,)).to(U32) * process.width)
        given = [*params, *tables, Registers(kernel, seed, [lanes.at((0,))]), orders, sink]
        fixed: dict[Var, Value] = {v: self._constant(v) for v in program.body.free if isinstance(v, Constant)}

        frame = Frame(kernel, fixed, dict(zip(program.inputs, given, strict=True)), owner=True)
        overwrite(dict(zip(tables, frame.run(program.body)[:-1], strict=True)))
        kernel.finish()

        read = {load.detail.memory for load in accesses(kernel.body, "load")}
        self.used = [number for number, param in enumerate(params) if param.buffer in read]
        constants = {
            value.buffer: var.value
            for var, value in fixed.items()
            if isinstance(var, Constant) and isinstance(value, Shared) and value.buffer in read
        }
        self.constants = list(constants.values())
        self.inputs = [*(params[k].buffer for k in self.used), *constants, lanes.buffer, orders.buffer]
        self.lane_bytes = sum((table.size or 0) * table.dtype.itemsize for table in kernel.tables)

    def _shared(self, var: Var, row: Any = 0, packed: bool = False) -> Shared:
        if packed:
            return Bytes(self.kernel, var, Memory(U32), row)
        return Shared(self.kernel, var, Memory(stored_as(var.dtype)), row)

    def _constant(self, var: Constant) -> Value:
        if var.size <= REGISTER_LIMIT:
            return Registers(self.kernel, var, (self.kernel.constant(x, var.dtype) for x in var.value.flat))
        return self._shared(var)
