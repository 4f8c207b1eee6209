"""Records a process as one kernel, which can start its lanes and then runs a segment."""

from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun

from ...precision import float64
from ...pytree import Array
from ..base import Unsupported, padded_marks
from ..process import Process
from .backend import Backend
from .code import U32, Memory
from .interpreter import Frame, overwrite
from .kernel import Kernel
from .lowering import lower
from .program import Constant, Program, Var
from .values import REGISTER_LIMIT, Bytes, Registers, Shared, Sink, Table, Value, stored_as


def program_of(process: Process, most_marks: int) -> Program:
    """(*params, *state, seed, fresh, marks, count, records) → (*state, records)"""

    def segment(params: list[Array], state: list[Array], seed: Array, fresh: Array, *rest: Array) -> Any:
        state = jax.lax.cond(fresh, lambda _: jaxpr_as_fun(process.start)(*params, seed), lambda s: s, state)
        return process.segment(params, state, *rest)

    records = jax.ShapeDtypeStruct((most_marks, process.width), np.float64)
    rest = np.uint32(0), False, *padded_marks(np.zeros(1), most_marks), records
    with float64():
        return lower(jax.make_jaxpr(segment)(process.params, process.state, *rest))


class Recording:
    """A kernel, whose kept tables are the lanes' states, and a buffer for each other input and result.

    Args:
        varies: For each parameter, whether its buffer has a row for each setting.
        packed: For each, whether it comes from `Bytes.pack`.

    Attributes:
        settings: Each lane's row.
        stride: The entries of `records` that each lane has.
    """

    def __init__(
        self, program: Program, backend: Backend, varies: tuple[bool, ...], packed: tuple[bool, ...]
    ) -> None:
        kernel = self.kernel = Kernel(backend.table_entries)
        *states, seed, fresh, marks, count, records = program.inputs[len(varies) :]
        self.settings, self.stride, self.records = Memory(U32), Memory(U32), Memory(records.dtype)
        self.constants: dict[Memory, np.ndarray] = {}
        rows = [kernel.load(self.settings, (kernel.lane,), (1,)) if own else 0 for own in varies]
        params = list(map(self._shared, program.inputs, rows, packed))
        tables = [Table(kernel, var, kept=True) for var in states]
        inputs = [self._shared(seed, kernel.lane), *map(self._shared, (fresh, marks, count))]
        sink = Sink(kernel, records, self.records, kernel.load(self.stride, (), ()))
        self.params = [x.buffer for x in params]
        self.seeds, self.fresh, self.marks, self.count = (x.buffer for x in inputs)

        given = dict(zip(program.inputs, [*params, *tables, *inputs, sink], strict=True))
        fixed: dict[Var, Value] = {v: self._constant(v) for v in program.body.free if isinstance(v, Constant)}
        *results, _ = Frame(kernel, fixed, given, owner=True).run(program.body)
        overwrite(dict(zip(tables, results, strict=True)))
        kernel.finish()
        size, limit = sum((t.size or 0) * t.dtype.itemsize for t in kernel.tables), backend.lane_bytes
        if size > limit:
            raise Unsupported(f"tables of {size >> 10:,} KiB a lane (the limit is {limit >> 10:,})")

    def _shared(self, var: Var, row: Any = 0, packed: bool = False) -> Shared:
        if packed:
            return Bytes(self.kernel, var, Memory(U32), row)
        return Shared(self.kernel, var, Memory(stored_as(var.dtype)), row)

    def _constant(self, var: Constant) -> Value:
        if var.size <= REGISTER_LIMIT:
            return Registers(self.kernel, var, (self.kernel.constant(x, var.dtype) for x in var.value.flat))
        shared = self._shared(var)
        self.constants[shared.buffer] = var.value
        return shared
