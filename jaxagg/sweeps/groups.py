"""Settings of one structure, which share a compiled program, and the choice of their engine."""

import functools
from collections import OrderedDict, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np

from ..engines import cores
from ..engines.base import Batch, Engine, Unsupported
from ..engines.fused.backend import find_backend
from ..engines.fused.cpu.machine import Cpu
from ..engines.fused.engine import FusedEngine
from ..engines.process import Process
from ..engines.scan import ScanEngine
from ..precision import float64
from ..pytree import Pytree, fields
from ..rollout import loop, outputs
from ..rollout.loop import Setting
from ..stacking import harmonised, signature

ENGINES = ("auto", "scan", "fused")
_ON_CPU = "fused on the CPU"
_LANES_A_CORE = 64  # up to here a GPU cannot win: its threads are over 100 times slower than a core
_REMEMBERED = 64
_PROCESSES: OrderedDict[Hashable, Process] = OrderedDict()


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
        return not _is_built_in(self.first)

    @functools.cached_property
    def process(self) -> Process:
        """Users' code is traced at every run, since a global that it reads may have changed."""
        leaves, tree = jax.tree.flatten(self.first)
        specs = tuple(jax.ShapeDtypeStruct(np.shape(leaf), np.result_type(leaf)) for leaf in leaves)
        key: Any = tree, specs, self.record
        if self.runs_users_code or key not in _PROCESSES:
            finish = functools.partial(outputs.finish, self.record)
            with float64():
                traced = Process(
                    jax.tree.unflatten(tree, specs), loop.start, loop.advance, loop.observe, finish
                )
            if self.runs_users_code:
                key = traced.digest(), self.record
                if traced.has_callbacks or key not in _PROCESSES or _PROCESSES[key].digest() != key[0]:
                    _PROCESSES[key] = traced
            _PROCESSES.setdefault(key, traced)
        _PROCESSES.move_to_end(key)
        if len(_PROCESSES) > _REMEMBERED:
            _PROCESSES.popitem(last=False)
        return _PROCESSES[key]

    def engine(self, name: str) -> Engine:
        """One of the names that `choose_engine` gives."""
        if name == "scan":
            return scan_engine(self.process, self.varies)
        return self._fused(name)

    def _fused(self, name: str) -> FusedEngine:
        return _fused_engine(self.process, self.varies, Cpu() if name == _ON_CPU else find_backend())

    def choose_engine(self, wanted: str, lanes: int) -> tuple[str, str | None]:
        """The engine's name and, if "auto" had to settle for scan, why."""
        if wanted == "scan":
            return "scan", None
        candidates = [_ON_CPU] if wanted == "auto" and lanes <= _LANES_A_CORE * cores.count() else ["fused"]
        if candidates == ["fused"] and find_backend() != Cpu():
            candidates.append(_ON_CPU)  # which takes larger tables than a GPU does
        sample = self.batch(np.array(list(self.settings)[:2]), np.zeros(1, np.uint32))
        for name in candidates:
            try:
                self._fused(name).prepare(sample)
            except Unsupported as error:
                reason = str(error)
            else:
                return name, None
        if wanted == "fused":
            raise ValueError(f"the fused engine cannot handle {reason}")
        return "scan", f"using the slower scan engine, because the fused one cannot handle {reason}"


scan_engine = functools.lru_cache(_REMEMBERED)(ScanEngine)
_fused_engine = functools.lru_cache(_REMEMBERED)(FusedEngine)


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


def _is_built_in(node: Any) -> bool:
    if isinstance(node, Pytree):
        parts = (getattr(node, field.name) for field in fields(node) if "note" not in field.metadata)
        return type(node).__module__.startswith("jaxagg.") and all(map(_is_built_in, parts))
    if isinstance(node, tuple):
        return all(map(_is_built_in, node))
    return node is None or isinstance(node, int | float | str | np.ndarray | np.generic | jax.Array)
