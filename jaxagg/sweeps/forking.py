"""Processes forked after XLA had started. They lack its threads, and would wait for them for ever."""

import multiprocessing
import os
from typing import Any

import jax
from jax._src import xla_bridge

from ..engines import devices
from .groups import Group


def _xla_has_started() -> bool:
    # JAX has no public way to ask without starting it. Should the name go, every fork counts as unsafe.
    return bool(getattr(xla_bridge, "_backends", True))


def _note_fork() -> None:
    global _inherited
    _inherited = _xla_has_started()


# A worker may have been forked before its parent imported this module.
_inherited = (
    multiprocessing.parent_process() is not None
    and multiprocessing.get_start_method(allow_none=True) == "fork"
    and _xla_has_started()
)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def has_inherited_xla() -> bool:
    """Whether this is such a process."""
    return _inherited


def fork_now(executor: Any) -> None:
    """Has a pool that forks at its first task do so now, since preparing a run may start XLA."""
    context = getattr(executor, "_mp_context", None)
    if context is not None and context.get_start_method() == "fork":
        executor.submit(has_inherited_xla).result()


def check_needs_no_xla(group: Group, engine: str, is_traced_there: bool) -> None:
    """Raises unless such a process can run the group. The fused engine on one CPU device uses no XLA."""
    needs = {
        "the scan engine needs": engine == "scan",
        "record= needs": bool(group.record),
        "your own code may need": is_traced_there and group.runs_users_code,
        "a GPU, or several devices, need": jax.local_device_count() > 1
        or devices.is_accelerator(jax.local_devices()[0]),
    }
    for cause in (cause for cause, applies in needs.items() if applies):
        raise ValueError(
            f"{cause} XLA, which hangs in a process that was forked after JAX had started. Start the workers "
            'afresh, as in ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn"))'
        )
