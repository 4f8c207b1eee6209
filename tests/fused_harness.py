"""Runs any one-lane JAX function on each back end of the fused engine, and on XLA to compare."""

import copy
import functools
import importlib
from dataclasses import dataclass
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

from jaxagg.engines.base import Batch
from jaxagg.engines.fused.backend import find_backend, import_drjit
from jaxagg.engines.fused.cpu import compiler
from jaxagg.engines.fused.cpu.machine import Cpu
from jaxagg.engines.fused.engine import FusedEngine
from jaxagg.engines.process import Process
from jaxagg.precision import float64

QUICK = {"xla_backend_optimization_level": 0}


@dataclass(frozen=True)
class CpuOfWidth(Cpu):
    lanes: int = 1

    def width(self, lanes):
        return self.lanes

    def compile(self, kernel, width):
        """Vectors of 8 are compiled as they are for users, without AVX-512."""
        features = copy.copy(compiler.features())
        if width == 8:
            features.update({name: False for name in features if name.startswith(("avx512", "avx10"))})
        with mock.patch.object(compiler, "features", lambda: features):
            return super().compile(kernel, width)


@functools.cache
def gpu_backend():
    """The GPU's back end: on a GPU, or else on Dr.Jit's LLVM target. None without either."""
    if find_backend().device != "cpu":
        return find_backend()
    dr = import_drjit()
    if not dr.has_backend(dr.JitBackend.LLVM) or dr.detail.llvm_version()[0] < 15:
        return None
    from jaxagg.engines.fused.gpu.machine import Gpu

    return Gpu(importlib.import_module("drjit.llvm"), "stand-in", 256 << 10, None)


def backends(widths=(1, 8, 16)):
    return [*(CpuOfWidth(lanes=width) for width in widths), *filter(None, [gpu_backend()])]


def on_xla(function, *arguments):
    with float64():
        return jax.tree.map(np.asarray, jax.jit(jax.vmap(function), compiler_options=QUICK)(*arguments))


def on_fused(function, *arguments, on=None):
    """Like `jax.vmap(function)(*arguments)`, with the same values from every back end.

    Each lane is a setting, and the result is its first state.
    """
    with float64():
        one = [argument[0] for argument in arguments]
        process = Process(
            one, lambda p, _: function(*p), lambda p, s, *_: s, lambda *_: jnp.zeros(1), lambda *_: {}
        )
        engines = [FusedEngine(process, (True,) * len(one), backend) for backend in on or backends()]
        tree = jax.tree.structure(jax.eval_shape(function, *one))
    batch = Batch(arguments, len(arguments[0]), np.zeros(1, np.uint32))
    first, *others = (engine.launch(batch).states() for engine in engines)
    for engine, leaves in zip(engines[1:], others, strict=True):
        for number, (got, wanted) in enumerate(zip(leaves, first, strict=True)):
            np.testing.assert_array_equal(got, wanted, err_msg=f"result {number} on {engine.backend}")
    return tree.unflatten([leaf[:, 0] for leaf in first])


def assert_agrees(function, *arguments, ulps=0, on=None):
    actual, expected = map(
        jax.tree.leaves, (on_fused(function, *arguments, on=on), on_xla(function, *arguments))
    )
    for number, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if ulps and got.dtype.kind == "f":
            limits = np.finfo(got.dtype)
            np.testing.assert_allclose(
                got, wanted, ulps * limits.eps, limits.tiny, err_msg=f"result {number}"
            )
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=f"result {number}")
