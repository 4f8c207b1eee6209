"""The language that back ends compile: one lane's scalars, its memory, and one kind of loop."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from .kernel import Kernel

BOOL, U32, U64, F64 = map(np.dtype, ("bool", "uint32", "uint64", "float64"))
NEIGHBOURS = 16  # consecutive lanes, from a multiple of this. No vector is wider.
Block: TypeAlias = "list[Scalar | Repeat]"


@dataclass(eq=False)
class Memory:
    """A table of which each lane has its own, or, if `size` is None, a flat buffer that all lanes see."""

    dtype: np.dtype
    size: int | None = None


@dataclass(frozen=True)
class Access:
    """`count` neighbouring entries, from `start` plus the sum of each position times its stride."""

    memory: Memory
    strides: tuple[int, ...]
    start: int
    count: int = 1


def _operator(op: str, reflected: bool = False) -> Callable[["Scalar", Any], "Scalar"]:
    return lambda x, y: apply(op, y, x) if reflected else apply(op, x, y)


@dataclass(eq=False, slots=True)
class Scalar:
    """One number in each lane. `==` is identity here; `equal` compares values.

    Besides arithmetic, `op` may be:

        constant            `detail` is its value
        lane                the lane's number
        neighbour           the number of some lane among the same `NEIGHBOURS`, and so equal across a vector
        allocate            `detail` is a table, which lasts to the end of this block
        carry, result       a loop's variable, inside it and after it
        load(*positions)    `detail` is an `Access`; `part(load)` is the entry that its own `detail` numbers
        store(value, active, *positions)

    Division, shifts and conversions are defined only where the processor and XLA agree.

    Attributes:
        depth: The number of loops around it.
        most: If finite, it is an integer that lies in 0..most whatever the lane's data.
    """

    kernel: "Kernel" = field(repr=False)
    op: str
    dtype: np.dtype
    args: tuple["Scalar", ...] = field(default=(), repr=False)
    detail: Any = None
    depth: int = 0
    most: float = math.inf

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __mod__ = _operator("div"), _operator("rem")  # both truncate
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)

    def __bool__(self) -> bool:
        raise TypeError("a scalar has no value while its kernel is being recorded")

    def __invert__(self) -> "Scalar":
        return self ^ ~self.dtype.type(0)

    def __neg__(self) -> "Scalar":
        return apply("neg", self) if self.kind == "f" else 0 - self

    def __abs__(self) -> "Scalar":
        return apply("abs", self) if self.kind == "f" else select(self < 0, -self, self)

    @property
    def kind(self) -> str:
        return self.dtype.kind

    @property
    def is_constant(self) -> bool:
        return self.op == "constant"

    def like(self, number: Any) -> "Scalar":
        """A number of this scalar's type. A scalar is passed through."""
        return number if isinstance(number, Scalar) else self.kernel.constant(number, self.dtype)

    def to(self, dtype: Any) -> "Scalar":
        """The same number in another type, neither of them boolean. Integers wrap round."""
        return self if self.dtype == dtype else self.kernel.make("cast", np.dtype(dtype), (self,))

    def view(self, kind: str) -> "Scalar":
        """The same bits as a float ("f"), a signed integer ("i") or an unsigned one ("u")."""
        dtype = np.dtype(f"{kind}{self.dtype.itemsize}")
        return (
            self.kernel.make("view", dtype, (self,))
            if (kind == "f") != (self.kind == "f")
            else self.to(dtype)
        )


@dataclass(eq=False)
class Repeat:
    """`carries` start as `initial` and become `following` while `going` holds; `results` are their ends."""

    initial: list[Scalar]
    carries: list[Scalar]
    test: Block
    going: Scalar
    body: Block
    following: list[Scalar]
    results: list[Scalar]


def apply(op: str, *operands: Any) -> Scalar:
    """An operation on scalars of one type, some of which may be Python's numbers."""
    first = next(x for x in operands if isinstance(x, Scalar))
    dtype = BOOL if op in ("eq", "lt", "le") else first.dtype
    return first.kernel.make(op, dtype, tuple(map(first.like, operands)))


def equal(a: Any, b: Any) -> Scalar:
    return apply("eq", a, b)


def select(test: Scalar, yes: Any, no: Any) -> Scalar:
    typed = yes if isinstance(yes, Scalar) else no
    return test.kernel.make("select", typed.dtype, (test, typed.like(yes), typed.like(no)))


def fma(a: Any, b: Any, c: Any) -> Scalar:
    """a × b + c, rounded once."""
    return apply("fma", a, b, c)


def walk(block: Block) -> Iterator[Scalar | Repeat]:
    """Every statement in order, with each loop before its contents."""
    for statement in block:
        yield statement
        if isinstance(statement, Repeat):
            yield from walk(statement.test + statement.body)


def accesses(block: Block, *ops: str) -> list[Scalar]:
    return [x for x in walk(block) if isinstance(x, Scalar) and x.op in ops]


def positions(access: Scalar) -> tuple[Scalar, ...]:
    """The arguments of a load or store that say where."""
    return access.args[2 * (access.op == "store") :]
