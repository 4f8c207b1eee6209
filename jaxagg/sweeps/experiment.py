"""From the arguments of a sweep to an experiment that has passed every check."""

import dataclasses
import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from .. import checks
from ..engines.base import ENGINES
from ..results.header import Header, label_of
from ..rollout import outputs
from ..rollout.loop import Setting
from ..rollout.meters import Meter, meter_for
from ..rollout.simulate import points_to_list, prepare, run_length, save_points
from . import memory
from .describe import describe, facts, own_code
from .grid import Grid, checked_seeds, listed, shard_of
from .groups import grouped
from .verdict import nothing_learned

log = logging.getLogger("jaxagg")


class Experiment:
    """Its arguments are those of `sweep`. Nothing has been compiled yet."""

    def __init__(
        self,
        setup: Callable[..., Any],
        axes: Mapping[str, Any],
        *,
        episodes: Any = None,
        steps: Any = None,
        seeds: Any = 1,
        save_at: Any = None,
        regret: str | None = None,
        comparator: float | None = None,
        record: Any = (),
        keep: str = "curves",
        engine: str = "auto",
        batch_lanes: int | None = None,
        shard: tuple[int, int] | None = None,
    ) -> None:
        self.engine = checks.choice("engine", engine, ENGINES)
        self.batch_lanes = None if batch_lanes is None else checks.count("batch_lanes", batch_lanes)
        keep, record = checks.choice("keep", keep, ("curves", "summary")), outputs.output_names(record)
        length, unit = run_length(episodes, steps), "episode" if steps is None else "step"
        grid, is_shard = Grid(axes), shard is not None
        seeds, shard_note = shard_of(checked_seeds(seeds), shard)
        # Before the save points are listed, and again before any setting is built.
        memory.fitting_result_bytes(grid.size, len(seeds), points_to_list(save_at, length), keep, is_shard)
        times = save_points(save_at, length)
        memory.fitting_result_bytes(grid.size, len(seeds), len(times), keep, is_shard)

        def prepared(env: Any, learner: Any) -> Setting:
            return outputs.equipped(prepare(env, learner, unit, length, regret, comparator), record)

        settings = _with_one_kind_of_regret(list(grid.settings(setup, prepared)), grid)
        self.groups = grouped(settings, record)
        self.advice = _advice(settings, grid, length)
        given = {} if comparator is None else {"comparator": float(comparator)}
        self.header = Header(
            axes=grid.labels,
            settings=[{"env": describe(s.env), "learner": describe(s.learner)} | given for s in settings],
            facts=facts(settings, length),
            seeds=listed(seeds),
            unit=unit,
            times=times,
            regret=settings[0].meter.kind,
            basis="; ".join(dict.fromkeys(setting.meter.basis for setting in settings)),
            keep=keep,
            record=record,
            shard=shard_note,
            code=own_code(self.groups),
            has_callbacks=any(g.runs_users_code and g.process.has_callbacks for g in self.groups),
            float32_axes=grid.float32_axes,
        )
        self.result_bytes = self._fitting_result_bytes()

    def _fitting_result_bytes(self) -> int:
        header, outputs = self.header, max(map(memory.output_bytes, self.groups))
        sizes = len(header.settings), len(header.seeds), len(header.times)
        return memory.fitting_result_bytes(*sizes, header.keep, header.shard is not None, outputs)

    def also_save_at(self, times: np.ndarray) -> None:
        """Adds save points, none of them after the run's end."""
        self.header = dataclasses.replace(self.header, times=np.union1d(self.header.times, times))
        self.result_bytes = self._fitting_result_bytes()

    def announce(self) -> None:
        """Says, a line each, what would otherwise surprise the user after the run."""
        if self.advice:
            log.warning("jaxagg: %s", self.advice)
        if self.header.regret is None:
            log.warning("jaxagg: the result holds reward and no regret, because %s", self.header.basis)

    def review(self, result: xr.Dataset) -> None:
        """Says so if a learner has learned nothing, unless that was foretold."""
        settings = {number: setting for group in self.groups for number, setting in group.settings.items()}
        if not self.advice and (line := nothing_learned(result, self.header, settings)):
            log.warning("jaxagg: %s", line)


def _advice(settings: list[Setting], grid: Grid, length: int) -> str | None:
    """The first setting's that has any: a line is enough."""
    for number, setting in enumerate(settings):
        if advice := setting.learner.advice(length):
            return f"{advice} (in the setting {label_of(grid.labels, number)})" if grid.labels else advice
    return None


def _with_one_kind_of_regret(settings: list[Setting], grid: Grid) -> list[Setting]:
    """A sweep's curves must compare, so where their defaults differ all take the kind that all can have."""
    kinds = [setting.meter.kind for setting in settings]
    if len(set(kinds)) == 1:
        return settings
    if None not in kinds:
        return [setting.replace(meter=meter_for(setting.env, "realised")) for setting in settings]
    lacking = kinds.index(None)
    nothing = Meter(np.nan, basis=f"at {label_of(grid.labels, lacking)} {settings[lacking].meter.basis}")
    return [setting.replace(meter=nothing) for setting in settings]
