"""`JAXAGG_DUMP=folder` writes the stages of each kernel there, for people to read."""

import functools
import hashlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from .code import Block, Memory, Repeat, Scalar, positions
from .recording import Recording
from .target import Target


def write_if_asked(recording: Recording, target: Target, width: int) -> None:
    if folder := os.environ.get("JAXAGG_DUMP"):
        _write(Path(folder).expanduser().absolute(), recording, target, width)


@functools.lru_cache(128)
def _write(folder: Path, recording: Recording, target: Target, width: int) -> None:
    """Writes the scalar program, the LLVM text for the device in use, and PTX for full warps on a T4."""
    from .gpu.emitter import WARP, GpuEmitter, ptx

    program = Listing(recording).text
    name = f"{recording.process.name}-{hashlib.sha256(program.encode()).hexdigest()[:8]}"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.txt").write_text(program, "utf-8")
    device = f"{type(target).__name__.lower()}{width}"
    (folder / f"{name}.{device}.ll").write_text(target.emitter(recording, width).text, "utf-8")
    (folder / f"{name}.ptx").write_text(ptx(GpuEmitter(recording, WARP).text), "utf-8")


class Listing:
    """A kernel's scalar code as text, with a line for each statement."""

    def __init__(self, recording: Recording) -> None:
        kernel, self._numbers, self._names = recording.kernel, itertools.count(), dict[Scalar, str]()
        *shared, lanes, control = recording.inputs
        self._memories = {buffer: f"input{number}" for number, buffer in enumerate(shared)}
        self._memories |= {lanes: "lanes", control: "control", recording.records: "records"}
        for number, table in enumerate(kernel.tables):
            self._memories[table] = f"{'state' if table in kernel.kept else 'scratch'}{number}"
        self.text = "\n".join([*map(self._declaration, self._memories), "", *self._lines(kernel.body), ""])

    def _declaration(self, memory: Memory) -> str:
        size = ", shared by all lanes" if memory.size is None else f"[{memory.size}], in each lane"
        return f"{self._memories[memory]}: {memory.dtype}{size}"

    def _name(self, scalar: Scalar) -> str:
        if scalar.is_constant:
            return str(scalar.detail)
        if scalar not in self._names:
            self._names[scalar] = f"x{next(self._numbers)}"
        return self._names[scalar]

    def _listed(self, scalars: list[Scalar] | tuple[Scalar, ...]) -> str:
        return ", ".join(map(self._name, scalars))

    def _place(self, access: Scalar) -> str:
        where = access.detail
        terms = [f"{k} * {self._name(x)}" for x, k in zip(positions(access), where.strides, strict=True)]
        length = f", {where.count} entries" if where.count > 1 else ""
        return f"{self._memories[where.memory]}[{' + '.join([*terms, str(where.start)])}{length}]"

    def _lines(self, block: Block) -> Iterator[str]:
        for x in block:
            if isinstance(x, Repeat):
                yield from self._loop(x)
            elif x.op == "store":
                test = "" if x.args[1] is x.kernel.true else f" if {self._name(x.args[1])}"
                yield f"{self._place(x)} = {self._name(x.args[0])}{test}"
            elif x.op not in ("constant", "allocate"):
                yield f"{self._name(x)}: {x.dtype} = {self._expression(x)}"

    def _expression(self, x: Scalar) -> str:
        if x.op == "load":
            return self._place(x)
        return f"{self._name(x.args[0])}[{x.detail}]" if x.op == "part" else f"{x.op}({self._listed(x.args)})"

    def _loop(self, loop: Repeat) -> Iterator[str]:
        yield f"loop ({self._listed(loop.carries)}) from ({self._listed(loop.initial)}):"
        inside = [
            *self._lines(loop.test),
            f"unless {self._name(loop.going)}, leave them as ({self._listed(loop.results)})",
            *self._lines(loop.body),
            f"repeat with ({self._listed(loop.following)})",
        ]
        yield from (f"    {line}" for line in inside)
