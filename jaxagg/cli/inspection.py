"""`jaxagg inspect`."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .. import theory
from ..models.finite import FiniteModel
from ..models.pomdp import POMDP
from ..results.files import load
from ..spec.document import known_keys, override
from ..spec.file import ExperimentFile
from ..spec.parts import READERS, Parts
from ..sweeps.memory import size_text
from . import text
from .outputs import header_of

_MOST_MODELS = 5  # solving one may take seconds


def describe(path: Path, overrides: list[str], discount: float | None) -> None:
    suffix = path.suffix.lower()
    if suffix == ".toml":
        _experiment(ExperimentFile(path, overrides), discount)
    elif suffix in READERS:
        document = {"env": {"path": str(path)}}
        for assignment in overrides:
            override(document, assignment)
        env = Parts(Path()).build("env", known_keys("a model", document, ["env"])["env"])
        _show_model(env, discount)
    elif overrides or discount is not None:
        raise ValueError("--set and --discount are for models and experiments, not results")
    else:
        _result(path)


def _show_model(env: Any, discount: float | None) -> None:
    for name, value in _model(env, discount):  # sizes appear at once, while a large POMDP takes long to solve
        print(f"{name + ':':15}{value}", flush=True)


def _model(env: Any, discount: float | None) -> Iterator[tuple[str, Any]]:
    yield "model", env
    if not isinstance(env, FiniteModel):
        yield "optimal value", "unknown" if env.optimal_value is None else f"{float(env.optimal_value):.6g}"
        return
    yield "hash", env.digest
    yield "outcomes", f"up to {env.probs.shape[-1]:,} a pair"
    if env.missing_actions:
        pairs = env.num_states * env.num_actions
        yield "not offered", f"{env.missing_actions:,} of {pairs:,} pairs of state and action"
    if not env.rewards_in_range:
        yield "rewards", "{:.6g} to {:.6g}, which the reward range does not hold".format(*env.extreme_rewards)
    if isinstance(env, POMDP):
        yield "observations", f"{env.num_observations:,}"
    if env.horizon is not None:
        yield "optimal value", _solved(env, discount, "value")
        return
    yield "optimal gain", _solved(env, None, "gain")
    if discount is None and env.discount is not None and env.discount < 1:
        discount = env.discount
    if discount is not None:
        yield "optimal value", f"{_solved(env, discount, 'value')} at discount {discount:g}"


def _solved(env: FiniteModel, discount: float | None, name: str) -> str:
    try:
        solution = theory.solve(env, discount)
    except theory.ConvergenceError as error:
        return f"unknown ({error})"
    return str(solution) if isinstance(env, POMDP) else f"{float(getattr(solution, name)):.6g}"


def _experiment(spec: ExperimentFile, discount: float | None) -> None:
    experiment = spec.experiment()
    header = experiment.header
    summary = {
        "experiment": header.experiment,
        "learners": _types(header.settings, "learner"),
        "size": _size(len(header.settings), len(header.seeds), header.length, header.unit),
        "regret": f"{header.regret}, against {header.basis}" if header.regret else f"none: {header.basis}",
        "output": f"{spec.output} ({size_text(experiment.result_bytes)})",
    }
    advice = {"advice": experiment.advice} if experiment.advice else {}
    table = text.settings_table(header.axes, text.fact_columns(header.facts))
    print(text.fields(summary | advice), table, sep="\n\n")
    for env in itertools.islice(spec.envs, _MOST_MODELS):
        print()
        _show_model(env, discount)
    if len(spec.envs) > _MOST_MODELS:
        print(f"\nand {len(spec.envs) - _MOST_MODELS:,} more models")


def _result(path: Path) -> None:
    result = load(path)
    header, attrs = header_of(result), dict(result.attrs)
    settings, seeds = len(header.settings), len(header.seeds)
    summary = {
        "experiment": attrs.pop("experiment"),
        "environments": _types(header.settings, "env"),
        "learners": _types(header.settings, "learner"),
        "size": _size(settings, seeds, header.length, header.unit),
        "holds": ", ".join([f"{header.keep} at {len(header.times):,} times", *header.record]),
    }
    provenance = {name.replace("_", " "): value for name, value in attrs.items() if name != "length"}
    print(text.fields(summary | provenance), text.outcomes(result), sep="\n\n")


def _size(settings: int, seeds: int, length: int, unit: str) -> str:
    return f"{settings:,} settings x {seeds:,} seeds x {length:,} {unit}s"


def _types(settings: list[dict[str, Any]], part: str) -> str:
    return ", ".join(
        dict.fromkeys(setting[part].get("name") or setting[part]["type"] for setting in settings)
    )
