"""`run` and `sweep`."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from .. import checks
from ..learners.base import Learner
from ..models.environment import Environment
from .checkpoints import Checkpoint
from .dry_run import plan
from .execution import execute
from .experiment import Experiment
from .forking import fork_now


def sweep(
    setup: Callable[..., tuple[Environment, Learner]],
    axes: Mapping[str, Any],
    *,
    episodes: float | None = None,
    steps: float | None = None,
    seeds: Any = 1,
    save_at: Any = None,
    regret: str | None = None,
    comparator: float | None = None,
    record: Any = (),
    keep: str = "curves",
    engine: str = "auto",
    checkpoint: str | os.PathLike[str] | Checkpoint | None = None,
    progress: bool | None = None,
    executor: Any = None,
    shard: tuple[int, int] | None = None,
    batch_lanes: int | None = None,
    dry_run: bool = False,
) -> Any:
    """Runs every setting of a grid with every seed. Lanes with one seed share their random numbers.

    Args:
        setup: Takes one value of each axis, by name, and returns (env, learner).
        axes: Each axis's values: a list, or a dict of labels to values.
        episodes: The length of the run, if the environment has a horizon.
        steps: The length of the run, if it has none.
        seeds: A count, for seeds 0, 1, …, or a list.
        save_at: When the sums are saved: a list of times, or a number of evenly spaced ones. By default
            about 200 that suit linear and logarithmic axes. The last time is always saved.
        regret: "gap" (the default for episodes), "exact" or "realised" (the default for steps).
        comparator: An optimal value or gain to measure realised regret against, in place of the model's own.
        record: What else to keep of each lane: any of "q", "counts", "policy", "policy_loss" and
            "optimism_failed".
        keep: "curves", or "summary" for means, variances, quantiles and each seed's final sums.
        engine: "fused", "scan", or "auto" for fused wherever it can run.
        checkpoint: A folder, or a `Checkpoint`. The same call again resumes from it.
        progress: Whether to show a progress bar. By default, in terminals and notebooks.
        executor: A Dask client, or another executor, to run the batches on.
        shard: (I, N) runs the I-th of N parts of the seeds, counting from 1. `ja.merge` joins the results.
        batch_lanes: The most lanes to run at once. By default it follows from the free memory.
        dry_run: Return a `Plan`, with the lanes, memory, engine and time that the run would take.

    Returns:
        An `xarray.Dataset` with cumulative `regret` and `reward` over the axes, `seed`, and time.
    """
    dry_run = checks.flag("dry_run", dry_run)
    progress = None if progress is None else checks.flag("progress", progress)
    if checkpoint is not None and not isinstance(checkpoint, Checkpoint):
        checkpoint = Checkpoint(checkpoint)
    if not dry_run:
        fork_now(executor)
    experiment = Experiment(
        setup,
        axes,
        episodes=episodes,
        steps=steps,
        seeds=seeds,
        save_at=save_at,
        regret=regret,
        comparator=comparator,
        record=record,
        keep=keep,
        engine=engine,
        batch_lanes=batch_lanes,
        shard=shard,
    )
    return plan(experiment) if dry_run else execute(experiment, checkpoint, progress, executor)


def run(env: Environment, learner: Learner, **options: Any) -> Any:
    """Runs one setting with many seeds. The options and the result are those of `sweep`, without axes."""
    return sweep(lambda: (env, learner), {}, **options)
