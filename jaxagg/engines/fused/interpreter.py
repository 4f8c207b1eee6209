"""Records a `Program` into a kernel, and decides when a table may be updated in place."""

import functools
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping

from ..base import Unsupported
from . import indexing, reductions, scalars
from .code import Scalar
from .kernel import Index, Kernel
from .program import Block, Loop, Op, Var
from .values import (
    UNROLLED_IN_LOOP,
    UNROLLED_TERMS,
    Registers,
    Shared,
    Table,
    Value,
    derive,
    for_each,
)

# Writing one entry of an array in registers touches them all, so a table goes to memory sooner.
_UPDATED_REGISTER_LIMIT = 8


class Frame:
    """One run of one block. It may overwrite the tables that it was given or has made, and no others."""

    def __init__(
        self, kernel: Kernel, outer: Mapping[Var, Value], given: dict[Var, Value], owner: bool
    ) -> None:
        self.kernel, self.own = kernel, dict(given)
        self.values = ChainMap(self.own, outer)  # type: ignore[arg-type]
        self.owned = set(given.values()) if owner else set()

    def run(self, block: Block) -> list[Value]:
        for position, op in enumerate(block.ops):
            try:
                results = self._apply(op, functools.partial(self._wanted_after, block, position))
            except Unsupported as error:
                raise error.at(op.source) from None
            except RecursionError:
                raise Unsupported("so long a chain of whole-array operations", op.source) from None
            self.own.update(zip(op.outputs, results, strict=True))
            self.owned.update(results)
        return [self.values[var] for var in block.results]

    def _wanted_after(self, block: Block, position: int) -> list[Var]:
        return [var for var in self.own if block.last_use.get(var, -1) > position]

    def _apply(self, op: Op, wanted_later: Callable[[], list[Var]]) -> list[Value]:
        if isinstance(op, Loop):
            return self._loop(op, wanted_later())
        if op.is_update:
            return [self._update(op, wanted_later)]
        inputs = [self.values[var] for var in op.inputs]
        if op.name in ("reshape", "squeeze") and isinstance(x := inputs[0], Shared):
            return [type(x)(self.kernel, op.outputs[0], x.buffer, x.row)]
        if op.name in reductions.RULES:
            return [reductions.RULES[op.name](self.kernel, op, *inputs)]
        if op.name in indexing.RULES:
            elements = indexing.RULES[op.name](self.kernel, op, *inputs)
            pairs = zip(op.outputs, elements if isinstance(elements, list) else [elements], strict=True)
            return [derive(self.kernel, var, element, moved=inputs) for var, element in pairs]
        return [self._elementwise(op, inputs)]

    def _elementwise(self, op: Op, inputs: list[Value]) -> Value:
        rule, (output,) = self._scalar_rule(op), op.outputs

        def element(index: Index) -> Scalar:
            return rule(*(x.at(index if x.shape == output.shape else _broadcast(index, x)) for x in inputs))

        aligned = [x for x in inputs if x.shape == output.shape]
        return derive(self.kernel, output, element, aligned, [x for x in inputs if x not in aligned])

    def _scalar_rule(self, op: Op) -> Callable[..., Scalar]:
        if op.name == "convert_element_type":
            return lambda x: scalars.convert(x, op.outputs[0].dtype)
        if op.name == "bitcast_convert_type" and op.inputs[0].shape == op.outputs[0].shape:
            return lambda x: x.view(op.outputs[0].dtype.kind)
        if op.name not in scalars.RULES or op.params.get("out_dtype") not in (None, op.inputs[0].dtype):
            raise Unsupported(f"`{op.name}`")
        if op.name in scalars.PARAMETERS:
            return lambda x: scalars.RULES[op.name](x, int(op.params[scalars.PARAMETERS[op.name]]))
        return scalars.RULES[op.name]

    def _writable(self, var: Var, wanted: Iterable[Var], taken: Iterable[Value] = ()) -> Table:
        """A table that holds `var`, and that can change without disturbing the variables still `wanted`."""
        value = self.values[var]
        if not isinstance(value, Table) or value not in self.owned or value in taken:
            return Table.of(value)
        readers = [v for v in dict.fromkeys(wanted) if v in self.own and self.own[v].depends_on(value)]
        if sum(reader.size for reader in readers) >= value.size:
            return Table.of(value)
        for reader in readers:
            self.own[reader] = Table.of(self.own[reader])
        return value

    def _update(self, op: Op, wanted_later: Callable[[], list[Var]]) -> Value:
        old, *operands = op.inputs
        most = self.kernel.limits.register_entries
        small = old.size <= most and not isinstance(self.values[old], Table)
        target = self._in_registers(old) if small else self._writable(old, wanted_later() + operands)
        new, put = indexing.changes(self.kernel, op, *(self.values[var] for var in operands))
        many = new.size > most or (small and new.size * old.size > UNROLLED_TERMS)
        if small and many:  # a loop writes them, and needs the array in memory
            target = Table.of(target)
        unrolled = UNROLLED_IN_LOOP if many else most
        for_each(self.kernel, new.shape, functools.partial(put, target), unrolled)
        return Registers.of(self.kernel, old, target.at) if small else target

    def _in_registers(self, var: Var) -> Registers:
        return Registers.of(self.kernel, var, self.values[var].at)

    def _loop(self, op: Loop, wanted_later: list[Var]) -> list[Value]:
        most = self.kernel.limits.register_entries
        small = [
            carry
            for carry, result in zip(op.carries, op.body.results, strict=True)
            if carry.size <= (_UPDATED_REGISTER_LIMIT if op.body.origin(result) is carry else most)
        ]
        start: list[Scalar] = []
        tables: dict[Var, Table] = {}
        for carry, var in zip(op.carries, op.inputs, strict=True):
            if carry in small:
                start += self._in_registers(var).items
            else:  # the other carries are all read before the loop writes anything
                tables[carry] = self._writable(var, wanted_later + op.free, tables.values())

        def bound(carried: list[Scalar]) -> dict[Var, Value]:
            items = iter(carried)
            return {**{c: Registers.of(self.kernel, c, lambda _: next(items)) for c in small}, **tables}

        def test(carried: list[Scalar]) -> Scalar:
            return Frame(self.kernel, self.values, bound(carried), owner=False).run(op.test)[0].at(())

        def body(carried: list[Scalar]) -> list[Scalar]:
            frame = Frame(self.kernel, self.values, bound(carried), owner=True)
            results = dict(zip(op.carries, frame.run(op.body), strict=True))
            items = [item for c in small for item in Registers.of(self.kernel, c, results[c].at).items]
            overwrite({table: results[c] for c, table in tables.items()})
            return items

        final = bound(self.kernel.loop(start, test, body, op.is_branch))
        return [final[carry] for carry in op.carries]


def _broadcast(index: Index, x: Value) -> Index:
    return tuple(i if n > 1 else 0 for i, n in zip(index, x.shape, strict=False))


def overwrite(following: dict[Table, Value]) -> None:
    """Gives each table its next value, as if all at once."""
    pending = {table: value for table, value in following.items() if value is not table}
    for table, value in pending.items():
        if any(source in pending and (source is not table or route) for source, route in value.reads):
            pending[table] = Table.of(value)
    for table, value in pending.items():
        table.fill(value.at)
