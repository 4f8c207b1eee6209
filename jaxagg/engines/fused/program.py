"""The language that the fused engine runs: JAX's primitives in a flat list, and one kind of loop."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..base import Source


@dataclass(eq=False)
class Var:
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def fresh(self) -> "Var":
        return Var(self.shape, self.dtype)


@dataclass(eq=False)
class Constant(Var):
    value: np.ndarray


@dataclass(eq=False)
class Op:
    """A JAX primitive, by its name and parameters."""

    name: str
    inputs: list[Var]
    outputs: list[Var]
    params: dict[str, Any]
    source: Source

    @property
    def uses(self) -> list[Var]:
        return self.inputs

    @property
    def is_update(self) -> bool:
        """Whether the result is the first input with some entries changed."""
        return self.name.startswith("scatter") or self.name == "dynamic_update_slice"


@dataclass(eq=False)
class Block:
    """Operations in order. They may use the variables of enclosing blocks."""

    ops: list[Op] = field(default_factory=list)
    results: list[Var] = field(default_factory=list)

    @cached_property
    def last_use(self) -> dict[Var, int]:
        """The position of the last operation that uses each variable; past the end for results."""
        positions = {var: position for position, op in enumerate(self.ops) for var in op.uses}
        return positions | dict.fromkeys(self.results, len(self.ops))

    @cached_property
    def free(self) -> list[Var]:
        defined = {var for op in self.ops for var in op.outputs}
        return [var for var in self.last_use if var not in defined]

    def origin(self, var: Var) -> Var:
        """The variable that `var` is a later version of."""
        for op in reversed(self.ops):
            if var in op.outputs and (op.is_update or isinstance(op, Loop)):
                var = op.inputs[op.outputs.index(var)]
        return var


@dataclass(eq=False)
class Loop(Op):
    """`carries` start as `inputs`, take the results of `body` while `test` holds, and end as `outputs`."""

    carries: list[Var]
    test: Block
    body: Block

    @cached_property
    def free(self) -> list[Var]:
        return [var for var in dict.fromkeys(self.test.free + self.body.free) if var not in self.carries]

    @property
    def uses(self) -> list[Var]:
        return self.inputs + self.free

    @property
    def is_branch(self) -> bool:
        """Whether it makes one turn at most."""
        pairs = zip(self.carries, self.body.results, strict=True)
        return any(self.test.results == [c] and isinstance(r, Constant) and not r.value for c, r in pairs)


@dataclass(eq=False)
class Program:
    inputs: list[Var]
    body: Block
