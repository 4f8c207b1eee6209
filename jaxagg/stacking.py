"""Joining settings into arrays with a leading axis, so that one compiled program serves them all."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from .models.finite import FiniteModel
from .pytree import Pytree, brief, evolve, fields, flatten_node, leaf_dtype


def stack(settings: Sequence[Any]) -> Any:
    """Pads and stacks (env, learner) pairs, for `jax.vmap` over their first axis.

    Returns:
        One pair whose every array has a leading axis of settings. Learners' tables take the largest size.
    """
    settings = list(settings)
    if not settings:
        raise ValueError("settings is empty")
    for number, setting in enumerate(settings):
        if not (isinstance(setting, tuple | list) and len(setting) == 2 and hasattr(setting[1], "bind")):
            raise TypeError(f"settings[{number}] must be an (env, learner) pair, not {setting!r}")
        setting[1].bind(setting[0], 1)  # the last chance to check: traced models cannot be compared
    settings = _with_offered_tables(settings)
    for number, setting in enumerate(settings):
        if signature(tuple(setting)) != signature(tuple(settings[0])):
            raise ValueError(
                f"settings[{number}] differs from settings[0] in a type, a size or an option, so one program "
                f"cannot run both: {_difference(setting, settings[0])}. ja.sweep compiles for each"
            )
    return jax.tree.map(lambda *leaves: np.stack(leaves), *harmonised([tuple(s) for s in settings]))


def _difference(one: Any, other: Any, name: str = "") -> str:
    """The innermost field in which two settings, or two parts of them, differ."""
    parts: Any = ()
    if not name:
        parts = zip(one, other, ("env", "learner"), strict=True)
    elif isinstance(one, Pytree) and type(one) is type(other):
        names = [f.name for f in fields(one) if not {"note", "merge", "padded"} & set(f.metadata)]
        parts = ((getattr(one, n), getattr(other, n), f"{name}.{n}") for n in names)
    for a, b, part in parts:
        is_numeric = all(isinstance(x, Pytree | np.ndarray | float) for x in (a, b))
        if signature(a) != signature(b) if is_numeric else brief(a) != brief(b):
            return _difference(a, b, part)
    return f"{name or 'the pair'} is {brief(one)} and {brief(other)}"


def _with_offered_tables(settings: list[Any]) -> list[Any]:
    """If one model lacks some actions, the others say that they lack none, which gives all one structure."""
    tables = [env.offered for env, _ in settings if isinstance(env, FiniteModel) and env.offered is not None]
    if not tables:
        return settings
    everything = np.ones_like(tables[0])
    return [
        (
            evolve(env, offered=everything) if isinstance(env, FiniteModel) and env.offered is None else env,
            learner,
        )
        for env, learner in settings
    ]


def _one_level(node: Any) -> tuple[list[Any], Any]:
    return jax.tree.flatten(node, is_leaf=lambda child: child is not node)


def signature(node: Any, padded: bool = False) -> tuple[Any, ...]:
    """Equal for settings that `harmonised` can give one structure."""
    if isinstance(node, Pytree):
        children, (traced, fixed) = flatten_node(node)
        flexible = {field.name: field.metadata for field in fields(node)}
        parts = (
            signature(child, "padded" in flexible[name])
            for name, (_, child) in zip(traced, children, strict=True)
        )
        return type(node), traced, *parts, *(i for i in fixed if "merge" not in flexible[i[0]])
    if isinstance(node, float):
        return (), np.dtype(float)
    if isinstance(node, np.ndarray | np.generic | jax.Array | int):
        return np.ndim(node) if padded else np.shape(node), leaf_dtype(node)
    children, tree = _one_level(node)
    if tree.num_nodes == tree.num_leaves == 1:
        raise TypeError(
            f"a field holds a {type(node).__name__}; use numbers, arrays, strings, functions or pytrees"
        )
    return tree, *map(signature, children)


def harmonised(nodes: list[Any]) -> list[Any]:
    """Settings of one signature, with their `static(merge=)` fields merged and `padded()` tables padded."""
    first = nodes[0]
    if all(node is first for node in nodes):
        return nodes
    if isinstance(first, Pytree):
        columns = {}
        for field in fields(first):
            column = [getattr(node, field.name) for node in nodes]
            if "merge" in field.metadata:
                columns[field.name] = [field.metadata["merge"](column)] * len(nodes)
            elif "padded" in field.metadata and column[0] is not None:
                largest = np.max([table.shape for table in column], axis=0)
                columns[field.name] = [np.pad(t, [(0, n) for n in largest - t.shape]) for t in column]
            elif "note" not in field.metadata:
                columns[field.name] = harmonised(column)
        return [evolve(node, **{name: c[k] for name, c in columns.items()}) for k, node in enumerate(nodes)]
    _, tree = _one_level(first)
    if tree.num_nodes == 1:
        return nodes
    rows = zip(
        *(harmonised(list(c)) for c in zip(*(_one_level(node)[0] for node in nodes), strict=True)),
        strict=True,
    )
    return [tree.unflatten(row) for row in rows]
