"""Frozen dataclasses that JAX can trace, stack and print."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeAlias, TypeVar, dataclass_transform

import jax
import numpy as np

# A NumPy array or Python number on the host, a JAX array or tracer in compiled code.
Array: TypeAlias = Any
Node = TypeVar("Node", bound="Pytree")


def static(*, merge: Callable[[Iterable[Any]], Any], **options: Any) -> Any:
    """A compile-time field that may differ within a sweep: all settings get `merge` of their values."""
    return dataclasses.field(metadata={"merge": merge}, repr=False, **options)


def padded(**options: Any) -> Any:
    """A table whose shape may differ within a sweep: zeros, which are never read, fill it to the largest."""
    return dataclasses.field(metadata={"padded": True}, **options)


def note(*, default: Any = None, repr: bool = False) -> Any:
    """A field for the host alone, such as a name. Traced code sees the default, and it compiles nothing."""
    return dataclasses.field(default=default, metadata={"note": True}, repr=repr, kw_only=True)


@dataclass_transform(
    frozen_default=True, eq_default=False, field_specifiers=(dataclasses.field, static, padded)
)
class Pytree:
    """Base of every environment, learner and piece of one. Subclasses become frozen dataclasses.

    Floats, arrays and other pytrees are traced, so a sweep over them compiles once. Python integers,
    booleans, strings, plain functions and tuples of integers are fixed at compile time, so they can set
    shapes and branches.
    """

    def __init_subclass__(cls) -> None:
        inherited = getattr(cls, "__dataclass_fields__", {})
        for name in set(vars(cls)) & set(inherited) - set(inspect.get_annotations(cls)):
            if inherited[name] in dataclasses.fields(cls):  # type: ignore[arg-type]
                raise TypeError(
                    f"{cls.__name__}.{name} would be ignored, because {name} is an inherited field. Pass "
                    f"{name}= to the constructor, or annotate its new default: `{name}: ... = ...`"
                )
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        jax.tree_util.register_pytree_with_keys(cls, flatten_node, functools.partial(_unflatten, cls))

    def __repr__(self) -> str:
        shown = ((field.name, getattr(self, field.name)) for field in fields(self) if field.repr)
        arguments = ", ".join(f"{name}={brief(value)}" for name, value in shown if value is not None)
        return f"{type(self).__name__}({arguments})"

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed, validated as a new one would be."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def _set(self, **values: Any) -> None:
        """Stores cleaned or derived values during `__post_init__`."""
        vars(self).update(values)


def fields(node: Any) -> tuple[dataclasses.Field[Any], ...]:
    return dataclasses.fields(node)


def optional(node: Any, name: str, default: Any = None) -> Any:
    """An attribute that a node need not have. Unlike `getattr`, it lets an error in a property through."""
    return getattr(node, name) if name in vars(node) or hasattr(type(node), name) else default


def evolve(node: Node, **changes: Any) -> Node:
    """Like `replace`, without validation, so that the values may be tracers."""
    copy = object.__new__(type(node))
    vars(copy).update({field.name: getattr(node, field.name) for field in fields(node)}, **changes)
    return copy


def leaf_dtype(leaf: Array) -> np.dtype:
    """The type of an array, a tracer or a Python number, whether or not JAX is in 64-bit mode."""
    return leaf.dtype if isinstance(leaf, jax.Array) else np.result_type(leaf)


def brief(value: Any) -> str:
    """A short text for a field's value, which never spells out an array."""
    if isinstance(value, float | np.floating):
        return f"{value:.6g}"
    if hasattr(value, "shape"):
        return f"{value.dtype}{list(value.shape)}" if value.shape else str(value)
    if isinstance(value, tuple) and not hasattr(value, "_fields"):
        texts = list(map(brief, value))
        are_floats = all(isinstance(entry, float) for entry in value)
        if are_floats and len({f"{entry:.3g}" for entry in value}) < len(set(value)):
            texts = [f"{entry:.15g}" for entry in value]  # such as a narrow range far from 0
        return f"({', '.join(texts)})"
    return getattr(value, "__name__", None) or repr(value)


def _is_static(field: dataclasses.Field[Any], value: Any) -> bool:
    if isinstance(value, Pytree | jax.tree_util.Partial):
        return False
    is_shape = type(value) is tuple and value != () and all(type(size) is int for size in value)
    return "merge" in field.metadata or isinstance(value, int | str) or callable(value) or is_shape


@functools.cache
def _declared_type(field: dataclasses.Field[Any]) -> str:
    return str(getattr(field.type, "__name__", field.type)).removesuffix(" | None")


def _as_declared(field: dataclasses.Field[Any], value: Any) -> Any:
    """`rate: float = 1` means 1.0, and must not compile apart from 0.5. A size from `np.arange` is an int."""
    declared = _declared_type(field)
    if declared == "float" and type(value) is int:
        return float(value)
    return int(value) if declared == "int" and isinstance(value, np.integer) else value


def flatten_node(node: Pytree) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
    values = {f: _as_declared(f, getattr(node, f.name)) for f in fields(node) if "note" not in f.metadata}
    # JAX rebuilds nodes around placeholders of any type, so a rebuilt node keeps the split that it had.
    traced = vars(node).get("_traced") or tuple(f.name for f, v in values.items() if not _is_static(f, v))
    children = [(jax.tree_util.GetAttrKey(f.name), v) for f, v in values.items() if f.name in traced]
    return children, (traced, tuple((f.name, v) for f, v in values.items() if f.name not in traced))


def _unflatten(cls: type[Pytree], layout: tuple[Any, ...], children: Iterable[Any]) -> Pytree:
    traced, fixed = layout
    node = object.__new__(cls)
    vars(node).update(fixed, **dict(zip(traced, children, strict=True)), _traced=traced)
    return node
