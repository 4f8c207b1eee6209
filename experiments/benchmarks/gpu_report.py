"""Checks and times the fused engine on an NVIDIA GPU, and writes a report: python gpu_report.py

It takes under 8 minutes. The hand-written kernel needs CuPy, and is left out without it.
"""

import argparse
import functools
import importlib.util
import itertools
import logging
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import by_hand
import cases
import jax
import jax.numpy as jnp
import numpy as np
import plain_jax
import problems
from timing import Table, seconds

import jaxagg as ja
from jaxagg.engines import devices
from jaxagg.engines.base import Batch
from jaxagg.engines.fused.engine import FusedEngine
from jaxagg.engines.process import Process
from jaxagg.rollout.simulate import prepare
from jaxagg.sweeps.describe import versions
from jaxagg.sweeps.groups import grouped
from jaxagg.sweeps.placement import Placement

LEARNERS = list(cases.LEARNERS)
COUNTS = 1 << 28  # whose roots and reciprocals are compared
SECONDS = 1.0  # for each timed run
LAST_START = 420  # seconds, after which no further row is begun
CHECKED_LANES = 1000
Builder = Callable[[int], Callable[[], object]]  # from a number of episodes to a run of that length


def compared(run: Callable[[bool], list[np.ndarray]]) -> str:
    """Whether `run(on_host)` gives the same arrays on the GPUs as on the CPU."""
    pairs = zip(run(False), run(True), strict=True)
    return "same bits" if all(np.array_equal(a, b, equal_nan=True) for a, b in pairs) else "DIFFERS"


def check_learner(name: str) -> str:
    """Compares the records and final tables of a run in two segments."""
    case = cases.Case(name)
    unit, length = ("episode", 60) if case.episodic else ("step", 2000)
    (group,) = grouped([prepare(*case.build(Path(tempfile.gettempdir())), unit, length, None)], ())
    batch = group.batch(np.array([0]), np.arange(CHECKED_LANES, dtype=np.uint32))

    def run(on_host: bool) -> list[np.ndarray]:
        lanes = Placement("fused", on_host).engine(group).launch(batch)
        return [lanes.advance(np.array([0, 1, 7])), lanes.advance(np.array([7, length])), *lanes.states()]

    return compared(run)


def check_counts() -> str:
    """Compares roots and quotients of counts, which start from estimates that only a real card gives."""
    each = COUNTS // 1024

    def add_count(turn: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        lane, total = carry
        small = lane * np.uint32(each) + turn.astype(jnp.uint32)
        for count in (small, small * np.uint32(0x9E3779B1)):  # every small count, and as many large ones
            n = count.astype(float)
            total += sum(x.view(jnp.uint64) for x in (jnp.sqrt(n), 1 / jnp.sqrt(n), 21 / (20 + n)))
        return lane, total

    with ja.float64():
        process = Process(
            [],
            lambda _, seed: (seed, jnp.uint64(0)),
            lambda _, state, begin, end: jax.lax.fori_loop(begin, end, add_count, state),
            lambda *_: jnp.zeros(1),
            lambda *_: {},
        )

    def run(on_host: bool) -> list[np.ndarray]:
        engine = FusedEngine(process, (), () if on_host else tuple(jax.local_devices()))
        lanes = engine.launch(Batch([], 1, np.arange(1024, dtype=np.uint32)))
        lanes.advance(np.array([0, each]))
        return lanes.states()

    return compared(run)


def check_simulate() -> str:
    """Compares a user's own `jit(vmap(vmap(...)))` on the GPU with a sweep on the CPU."""
    env, epsilons = problems.river_swim(), [0, 0.05, 0.2]

    def setup(epsilon: float) -> tuple[ja.MDP, ja.Learner]:
        return env, ja.learners.AQUCB(ja.aggregation.by_value(env, epsilon=epsilon), bonus_scale=0.002)

    def regrets(epsilon: jax.Array) -> jax.Array:
        return jax.vmap(lambda seed: ja.simulate(*setup(epsilon), seed, episodes=500, engine="fused").regret)(
            np.arange(20)
        )

    def run(on_host: bool) -> list[np.ndarray]:
        if on_host:  # where "auto" puts so few lanes
            return [ja.sweep(setup, {"epsilon": epsilons}, episodes=500, seeds=20).regret.values]
        with ja.float64():
            return [np.asarray(jax.jit(jax.vmap(regrets))(np.array(epsilons)))]

    return compared(run)


def episodes_for(build: Builder) -> int:
    """The length of a run that takes about `SECONDS`."""
    episodes = 4
    while True:
        run = build(episodes)
        run()  # compiles
        if (taken := seconds(run)) > SECONDS / 2:
            return episodes
        episodes = round(episodes * min(SECONDS / taken, 100))


def rate(build: Builder, episodes: Callable[[], int], lanes: int) -> float:
    """Million steps a second, at the better of two warm runs."""
    run = build(episodes())
    run()
    return lanes * episodes() * problems.HORIZON / min(seconds(run), seconds(run)) / 1e6


def contestants(env: ja.MDP, lanes: int) -> dict[str, Builder]:
    """Each keeps one sum a lane, and brings it to the host."""
    model = problems.tables(env)

    def through_run(episodes: int) -> Callable[[], object]:
        options = {"episodes": episodes, "seeds": lanes, "save_at": 1, "engine": "fused", "progress": False}
        return functools.partial(ja.run, env, problems.aq_ucb(env, episodes), **options)

    def through_simulate(episodes: int) -> Callable[[], object]:
        one = functools.partial(
            ja.simulate, env, problems.aq_ucb(env, episodes), episodes=episodes, save_at=1
        )
        compiled = jax.jit(jax.vmap(lambda seed: one(seed, engine="fused").regret))

        def run() -> np.ndarray:
            with ja.float64():
                return np.asarray(compiled(np.arange(lanes, dtype=np.uint32)))

        return run

    return {
        "`ja.run`": through_run,
        "`ja.simulate`": through_simulate,
        "by hand": lambda episodes: by_hand.cuda_aq_ucb(model, episodes, lanes),
        "plain JAX": lambda episodes: plain_jax.plain_aq_ucb(model, episodes, lanes),
    }


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lanes", nargs="+", type=int, default=[1024, 8192, 65536, 524288])
    parser.add_argument("--out", type=Path, default=Path("gpu-report.md"))
    asked, started, local = parser.parse_args(arguments), time.monotonic(), jax.local_devices()
    if not devices.is_nvidia(local[0]):
        parser.error('JAX sees no NVIDIA GPU. If there is one, pip install "jax[cuda12]"')
    heading = f"# jaxagg on {devices.described(local)}\n\n{versions()}. Rates are million steps a second."
    tables, failures = [], []

    def attempt(work: Callable[[], object]) -> object:
        """What some work gives, or why it gave nothing, so that one failure does not cost the report."""
        if time.monotonic() - started > LAST_START:
            return "out of time"
        try:
            return work()
        except Exception as error:
            failures.append(error)
            return f"FAILED: {' '.join(str(error).split())[:300]}"

    def add(*cells: object) -> None:
        tables[-1].add(*cells)
        asked.out.write_text(
            "\n\n".join([heading, *("\n".join(t.lines) for t in tables)]) + "\n", encoding="utf-8"
        )

    checks = {name: functools.partial(check_learner, name) for name in LEARNERS}
    checks |= {"roots and quotients of counts": check_counts, "`jit(vmap(vmap(simulate)))`": check_simulate}
    tables.append(Table("checked against the CPU", "result"))
    for name, check in checks.items():
        add(name, attempt(check))
    is_sound = all("same bits" in line for line in tables[0].lines[2:])

    names = contestants(problems.river_swim(), 1)
    ratios = [f"{ours} ÷ {theirs}" for ours in list(names)[:2] for theirs in list(names)[2:]]
    tables.append(Table("model", "lanes", *names, *ratios))
    for lanes, model in itertools.product(asked.lanes, (problems.river_swim, problems.random_sparse)):
        builders, rates = contestants(model(), lanes), []
        # The kernels all run the same episodes, since a lane visits less of its tables as it learns.
        for_kernels, for_plain = (
            functools.cache(functools.partial(episodes_for, builders[name]))
            for name in ("`ja.simulate`", "plain JAX")
        )
        for name, build in builders.items():
            work = functools.partial(rate, build, for_plain if name == "plain JAX" else for_kernels, lanes)
            rates.append(
                "no CuPy" if name == "by hand" and not importlib.util.find_spec("cupy") else attempt(work)
            )
        pairs = itertools.product(rates[:2], rates[2:])
        add(model.__name__, lanes, *rates, *(a / b if type(a) is type(b) is float else "" for a, b in pairs))
    print(f"Wrote {asked.out} in {time.monotonic() - started:.0f} s")
    return 0 if is_sound and not failures else 1


if __name__ == "__main__":
    # CuPy allocates outside JAX's pool, and the hand-written kernel's tables are in local memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    logging.getLogger("jaxagg").setLevel(logging.ERROR)
    sys.exit(main(sys.argv[1:]))
