"""Traces the one-lane loop of a setting, and remembers the result so that it is compiled only once."""

import functools
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

from ..engines.process import Process
from ..precision import float64
from ..pytree import Array, Pytree, fields, leaf_dtype
from . import loop, outputs
from .loop import Setting

_REMEMBERED = 64
_PROCESSES: OrderedDict[Hashable, Process] = OrderedDict()


def process_of(setting: Setting, record: tuple[str, ...] = ()) -> tuple[Process, list[Array]]:
    """The process of settings like this one, and any tracers that it takes after a setting's leaves.

    Users' code is traced at every call, since a global that it reads may have changed.
    """
    leaves, tree = jax.tree.flatten(setting)
    specs = tuple(jax.ShapeDtypeStruct(np.shape(leaf), leaf_dtype(leaf)) for leaf in leaves)
    key: Hashable = tree, specs, record
    captured: list[Array] = []
    if (is_users := not is_built_in(setting)) or key not in _PROCESSES:
        finish, name = functools.partial(outputs.finish, record), type(setting.learner).__name__
        with float64():
            traced = Process(
                jax.tree.unflatten(tree, specs), loop.start, loop.advance, loop.observe, finish, name
            )
            traced, captured = traced.without_tracers()
        if is_users:
            key = (digest := traced.digest()), record
            if traced.has_callbacks or key not in _PROCESSES or _PROCESSES[key].digest() != digest:
                _PROCESSES[key] = traced
        _PROCESSES.setdefault(key, traced)
    _PROCESSES.move_to_end(key)
    if len(_PROCESSES) > _REMEMBERED:
        _PROCESSES.popitem(last=False)
    return _PROCESSES[key], captured


def is_built_in(node: Any) -> bool:
    """Whether a setting, or a part of one, holds none of the user's own code."""
    if isinstance(node, Pytree):
        parts = (getattr(node, field.name) for field in fields(node) if "note" not in field.metadata)
        return type(node).__module__.startswith("jaxagg.") and all(map(is_built_in, parts))
    if isinstance(node, tuple):
        return all(map(is_built_in, node))
    return node is None or isinstance(node, int | float | str | np.ndarray | np.generic | jax.Array)
