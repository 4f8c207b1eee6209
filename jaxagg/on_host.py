"""Arithmetic whose last bits must not depend on the machine's devices, or on whether it is traced."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .checks import is_traced
from .precision import cpu_device, float64
from .pytree import Array


@contextlib.contextmanager
def on_cpu() -> Iterator[None]:
    """JAX in 64-bit mode on the CPU, for turning users' functions into tables. A GPU rounds otherwise."""
    with float64(), jax.default_device(cpu_device()):
        yield


def with_numpy_bits(function: Callable[..., Any], *arrays: Array) -> Any:
    """`function(np, *arrays)`, even if the arrays are traced. It must give a pytree of float64 arrays.

    XLA orders and fuses arithmetic otherwise than NumPy, so a compiled program calls back to the host.
    Derivatives come from `function(jnp, *arrays)`, and so do values in 32-bit mode or with no CPU device.
    """
    if not is_traced(arrays):
        return function(np, *arrays)
    in_jax = functools.partial(function, jnp)
    if cpu_device() is None or jax.dtypes.canonicalize_dtype(float) != np.float64:
        return in_jax(*arrays)
    called_back = jax.custom_jvp(functools.partial(_called_back, function))
    called_back.defjvp(functools.partial(jax.jvp, in_jax))
    return called_back(*map(jnp.asarray, arrays))


def _called_back(function: Callable[..., Any], *arrays: Array) -> Any:
    """Values travel as pairs of words, because the callback's thread may not be in 64-bit mode."""
    types, rank = [array.dtype for array in arrays], arrays[0].ndim + 1

    def for_each_lane(*words: Array) -> Any:
        given = [np.ascontiguousarray(x).view(np.float64)[..., 0] for x in words]
        lanes, results, last = words[0].shape[:-rank], [], None
        for lane in np.ndindex(lanes):
            own = [x[lane].astype(dtype) for x, dtype in zip(given, types, strict=True)]
            if last is None or not all(map(np.array_equal, own, last)):  # stacked settings often agree
                result, last = function(np, *own), own
            results.append(result)
        return jax.tree.map(
            lambda *each: np.array(each).view(np.uint32).reshape(*lanes, *each[0].shape, 2), *results
        )

    wanted = jax.eval_shape(functools.partial(function, jnp), *arrays)
    answer = jax.pure_callback(
        for_each_lane,
        jax.tree.map(lambda like: jax.ShapeDtypeStruct((*like.shape, 2), np.uint32), wanted),
        *(jax.lax.bitcast_convert_type(array.astype(float), np.uint32) for array in arrays),
        vmap_method="broadcast_all",
    )
    return jax.tree.map(lambda words: jax.lax.bitcast_convert_type(words, np.float64), answer)
