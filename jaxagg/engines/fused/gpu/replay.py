"""Replays scalar code on Dr.Jit's symbolic arrays, with their traps guarded. Nothing runs here."""

import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import drjit as dr
import numpy as np

from ..code import U32, Block, Memory, Repeat, Scalar, accesses, positions

# A Dr.Jit array with one value for each lane, or a single value for them all.
Array: TypeAlias = Any

_TYPES = {
    "bool": ("Bool", "ArrayXb"),
    "int32": ("Int32", "ArrayXi"),
    "uint32": ("UInt32", "ArrayXu"),
    "int64": ("Int64", "ArrayXi64"),
    "uint64": ("UInt64", "ArrayXu64"),
    "float32": ("Float32", "ArrayXf"),
    "float64": ("Float64", "ArrayXf64"),
}


def _divide(a: Array, b: Array) -> Array:
    if not dr.is_float_v(a):
        return a // b  # which truncates in Dr.Jit
    # It would multiply by a literal's reciprocal, and so round twice.
    return a / (dr.opaque(type(b), b[0]) if b.state == dr.VarState.Literal else b)


_OPERATIONS: dict[str, Callable[..., Array]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "neg", "xor", "eq", "lt", "le")},
    **{op: getattr(dr, op) for op in ("select", "abs", "sqrt", "floor", "ceil", "trunc", "fma")},
    "div": _divide,
    "rem": operator.mod,
    "and": operator.and_,
    "or": operator.or_,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "min": dr.minimum,
    "rint": dr.round,
    "popcount": dr.popcnt,
    "clz": dr.lzcnt,
}


def array_type(module: Any, dtype: np.dtype) -> Any:
    return getattr(module, _TYPES[dtype.name][0])


class Replay:
    """Attributes:
    buffers: The device's memory, to which the replay adds scatters.
    tables: The local memory that is in scope.
    """

    def __init__(self, module: Any, lanes: int, buffers: dict[Memory, Array]) -> None:
        self.module, self.lanes, self.buffers = module, lanes, buffers
        self.tables: dict[Memory, Any] = {}
        self.values: dict[Scalar, Any] = {}

    def block(self, block: Block) -> None:
        for statement in block:
            if isinstance(statement, Repeat):
                self._loop(statement)
            else:
                self.values[statement] = self._value(statement, *self._of(statement.args))

    def _of(self, scalars: Iterable[Scalar]) -> list[Array]:
        return [self.values[scalar] for scalar in scalars]

    def _value(self, scalar: Scalar, *args: Array) -> Any:
        kind = array_type(self.module, scalar.dtype)
        match scalar.op:
            case "constant":
                return kind(scalar.detail.item())
            case "lane":
                return dr.arange(kind, self.lanes)
            case "cast":
                old, new = scalar.args[0].dtype, scalar.dtype
                if "f" not in (old.kind, new.kind):  # the old signedness decides how a value is extended
                    return kind(array_type(self.module, np.dtype(f"{old.kind}{new.itemsize}"))(*args))
                return kind(*args)
            case "view":
                return dr.reinterpret_array(kind, *args)
            case "allocate":
                return self.allocate(scalar.detail)
            case "load":
                return self._load(scalar)
            case "part":
                return args[0][scalar.detail]
            case "store":
                return self._store(scalar, *args[:2])
        return _OPERATIONS[scalar.op](*args)

    def allocate(self, table: Memory) -> None:
        """Leaves it uninitialised: a large array with a literal initial value aborts the compiler."""
        kind = array_type(self.module, table.dtype)
        self.tables[table] = dr.alloc_local(kind, max(table.size or 0, 1))
        self.tables[table].write(dr.zeros(kind, self.lanes), 0)  # widens it, as for a carry

    def _offset(self, access: Scalar) -> Array:
        terms = map(operator.mul, self._of(positions(access)), access.detail.strides)
        return sum(terms, array_type(self.module, U32)(access.detail.start))

    def _load(self, load: Scalar) -> Any:
        memory, count, offset = load.detail.memory, load.detail.count, self._offset(load)
        if memory.size is not None:
            return [self.tables[memory].read(offset + part) for part in range(count)]
        buffer = self.buffers[memory]
        if count == 1:
            return [dr.gather(type(buffer), buffer, offset)]
        packet = getattr(self.module, _TYPES[memory.dtype.name][1])
        return dr.gather(packet, buffer, offset // count, shape=(count, dr.width(offset)))

    def _store(self, store: Scalar, value: Array, active: Array) -> None:
        memory, offset = store.detail.memory, self._offset(store)
        if memory.size is not None:
            self.tables[memory].write(value, offset, active)
        else:  # unless told that writes never collide, Dr.Jit runs the whole kernel again for each
            dr.scatter(self.buffers[memory], value, offset, active, dr.ReduceMode.Permute)

    def _widened(self, value: Array) -> Array:
        """Dr.Jit takes a carry of width 1 as equal in all lanes, and reads tables through it wrongly."""
        return dr.select(dr.ones(self.module.Bool, self.lanes), value, value)

    def _loop(self, loop: Repeat) -> None:
        stored = dict.fromkeys(store.detail.memory for store in accesses(loop.body, "store"))
        written = [table for table in stored if table in self.tables]

        def enter(names: list[Scalar], carried: list[Array], tables: list[Any]) -> None:
            self.values.update(zip(names, _copies(carried), strict=True))
            self.tables.update(zip(written, tables, strict=True))

        def leave(carried: list[Array]) -> tuple[list[Array], list[Any]]:
            return _copies(carried), [self.tables[table] for table in written]

        def test(*state: Any) -> Array:
            enter(loop.carries, *state)
            self.block(loop.test)
            return self._widened(self.values[loop.going])

        def body(*state: Any) -> Any:
            enter(loop.carries, *state)
            self.block(loop.body)
            return leave(self._of(loop.following))

        initial = leave(list(map(self._widened, self._of(loop.initial))))
        enter(loop.results, *dr.while_loop(initial, test, body, mode="symbolic"))


def _copies(arrays: list[Array]) -> list[Array]:
    """New handles to the same variables, because `dr.while_loop` rebinds the handles that it is given."""
    return [type(array)(array) for array in arrays]
