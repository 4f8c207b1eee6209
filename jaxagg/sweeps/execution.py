"""Running an experiment to its Dataset, from its checkpoint if it has one."""

import contextlib
from collections import deque
from typing import Any

import numpy as np
import xarray as xr

from ..results.dataset import Collector
from ..results.store import Store
from . import memory
from .checkpoints import KEPT_STATES_BYTES, Checkpoint, Saver, run_to_continue, stored_pieces
from .experiment import Experiment
from .jobs import jobs_for
from .runners import Workers, progress_bar, run_here


def execute(
    experiment: Experiment, checkpoint: Checkpoint | None, progress: bool | None, executor: Any
) -> xr.Dataset:
    header, collector = experiment.header, Collector(experiment.header)
    workers = None if executor is None else Workers(executor)
    if workers and header.has_callbacks and not (checkpoint and checkpoint.trust_code):
        workers.check_in_this_process()
    started, taken, saver = [], np.zeros(collector.lanes, bool), None
    with contextlib.ExitStack() as stack:
        if checkpoint:
            store = stack.enter_context(Store.for_writing(checkpoint.folder))
            base = run_to_continue(store, header, checkpoint.trust_code)
            for piece in stored_pieces(store, base, header) if base else ():
                taken[collector.where(piece)] = True
                if piece.finished:
                    collector.add(piece)
                else:
                    started.append(piece)
        experiment.announce()
        jobs = deque(jobs_for(experiment, taken, started, _keeps_states(experiment, checkpoint), workers))
        started.clear()  # the jobs hold them now, and let each go when it is done
        if checkpoint:
            store.begin(header, base)
            saver = Saver(store, checkpoint.every)
            stack.enter_context(saver.holding_signals())
        total = taken.size * header.length
        left = sum(job.piece.lanes * (header.length - job.piece.done) for job in jobs)
        bar = stack.enter_context(progress_bar(total, total - left, progress))
        for piece in (workers.run if workers else run_here)(jobs, saver, bar.update):
            collector.add(piece)
        if checkpoint:
            store.finish()
    experiment.review(result := collector.dataset())
    return result


def _keeps_states(experiment: Experiment, checkpoint: Checkpoint | None) -> bool:
    if checkpoint is None or checkpoint.keep_states is not None:
        return bool(checkpoint and checkpoint.keep_states)
    header = experiment.header
    per_seed = sum(len(g.settings) * memory.lane_bytes(g, len(header.times)) for g in experiment.groups)
    return per_seed * len(header.seeds) <= KEPT_STATES_BYTES
