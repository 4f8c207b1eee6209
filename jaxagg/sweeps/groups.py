"""Settings of one structure, which share a compiled program."""

import functools
from collections import defaultdict
from dataclasses import dataclass
from typing import Self

import jax
import numpy as np

from ..engines.base import Batch
from ..engines.process import Process
from ..rollout.loop import Setting
from ..rollout.tracing import is_built_in, process_of
from ..stacking import harmonised, signature


@dataclass
class Group:
    """Attributes:
    settings: By their position in the sweep.
    varies: For each leaf of a setting, whether it differs between settings.
    record: Names of the outputs wanted at the end.
    """

    settings: dict[int, Setting]
    varies: tuple[bool, ...]
    record: tuple[str, ...]

    @property
    def first(self) -> Setting:
        return next(iter(self.settings.values()))

    def subset(self, numbers: np.ndarray) -> Self:
        """Some of the settings, with nothing compiled, ready to be sent to another process."""
        return type(self)({k: self.settings[k] for k in numbers.tolist()}, self.varies, self.record)

    def batch(self, numbers: np.ndarray, seeds: np.ndarray) -> Batch:
        columns = zip(*(jax.tree.leaves(self.settings[k]) for k in numbers.tolist()), strict=True)
        leaves = [
            np.array(c) if varies else np.asarray(c[0])
            for c, varies in zip(columns, self.varies, strict=True)
        ]
        return Batch(leaves, len(numbers), seeds)

    @functools.cached_property
    def runs_users_code(self) -> bool:
        return not is_built_in(self.first)

    @functools.cached_property
    def process(self) -> Process:
        process, captured = process_of(self.first, self.record)
        if captured:
            raise TypeError("ja.run and ja.sweep cannot be traced. Inside jit or vmap, use ja.simulate")
        return process


def grouped(settings: list[Setting], record: tuple[str, ...]) -> list[Group]:
    members = defaultdict(list)
    for number, setting in enumerate(settings):
        members[signature(setting)].append(number)
    groups = []
    for numbers in members.values():
        alike = harmonised([settings[k] for k in numbers])
        columns = zip(*map(jax.tree.leaves, alike), strict=True)
        varies = tuple(
            any(x is not c[0] and not np.array_equal(x, c[0], equal_nan=True) for x in c) for c in columns
        )
        groups.append(Group(dict(zip(numbers, alike, strict=True)), varies, record))
    return groups
