"""Orders a loop's statements so that its long chains of dependent operations overlap.

A learner's step has three: its look-ups, its square root and divisions, and the next random numbers. In the
order written they are further apart than a processor looks ahead, so they run one after another.
"""

from ..code import Block, Memory, Scalar, positions

_CYCLES = {"load": 25, "part": 0, "sqrt": 35, "div": 35, "mul": 4}
_LONGEST = 1000  # statements; in longer blocks the values that wait would not fit in registers


def _cycles(scalar: Scalar) -> int:
    """Roughly how long a vector's result takes."""
    return _CYCLES.get(scalar.op, 4 if scalar.kind in "fb" else 2)


def scheduled(block: Block, varying: set[Scalar]) -> Block:
    """A short block with look-ups, sorted by when each statement could start. Others are unchanged."""
    scalars = [x for x in block if isinstance(x, Scalar)]
    looks_up = any(x.op == "load" and varying.intersection(positions(x)) for x in scalars)
    if not looks_up or not len(block) == len(scalars) <= _LONGEST:
        return block
    starts, ready, last_access = dict[Scalar, int](), dict[Scalar, int](), dict[Memory, int]()
    for x in scalars:
        start = max((ready.get(arg, 0) for arg in x.args), default=0)
        if x.op in ("load", "store"):  # those of one table keep their order
            start = last_access[x.detail.memory] = max(start, last_access.get(x.detail.memory, 0))
        starts[x], ready[x] = start, start + (x in varying) * _cycles(x)
    return [*sorted(scalars, key=starts.__getitem__)]
