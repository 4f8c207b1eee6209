"""Does regret follow the number of cells or of states, and how many cells suit a given number of episodes?"""

import harness

import jaxagg as ja

RIVER = ja.envs.river_swim(3, horizon=5)
GARNET = ja.envs.random_mdp(100, 4, horizon=5)


def aggregated(bits, influence):
    env = ja.envs.with_nuisance(RIVER, bits, influence)
    cells = env.aggregation()
    return env, ja.learners.AQUCB(cells, bonus_scale=0.01, epsilon=cells.epsilon)


def tabular(bits):
    # AQ-UCB's printed bonus has a factor 2 that this one lacks.
    return ja.envs.with_nuisance(RIVER, bits), ja.learners.UCBHoeffding(bonus_scale=0.02)


def coarsened(cells):
    aggregation = ja.aggregation.by_value(GARNET, cells=cells)
    return GARNET, ja.learners.AQUCB(aggregation, bonus_scale=0.01, epsilon=aggregation.epsilon)


def final_regret(result):
    return ja.stats.band(ja.stats.final(result))


def against_states(study, ax, seeds):
    size = {"episodes": study.pick(300, 1e5, 1e6), "seeds": seeds, "save_at": 1}
    few = study.pick([1], [1, 3, 5, 7, 9, 11, 13], [1, 3, 5, 7, 9, 11, 13, 15])
    many = study.pick([1, 29], [1, 5, 9, 13, 17, 21, 25, 29], [1, 5, 9, 13, 17, 21, 25, 29])
    table = study.sweep("tabular", tabular, {"bits": few}, **size)
    table = study.report("Tabular regret", final_regret(table))
    cells = study.sweep("aggregated", aggregated, {"bits": many, "influence": [0, 0.05]}, **size)
    cells = study.report("Regret with 6 cells", final_regret(cells))

    harness.points(ax, RIVER.num_states * 2**table.bits, table, label="tabular UCB")
    for influence in cells.influence.values:
        label = f"AQ-UCB, M = 6, ε = {influence:g}"
        harness.points(ax, RIVER.num_states * 2**cells.bits, cells.sel(influence=influence), label=label)
    ax.set(
        xscale="log", yscale="log", xlabel="States S", ylabel=f"Regret in {size['episodes']:,.0f} episodes"
    )
    ax.legend(loc="upper right", bbox_to_anchor=(1, 0.8))


def against_cells(study, ax, seeds):
    counts = [2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 400]
    lengths = study.pick([100, 1000], [10**k for k in range(2, 7)], [10**k for k in range(2, 8)])
    for length in lengths:  # a run for each, because the bonus depends on K
        result = study.sweep(
            f"best-{length}", coarsened, {"cells": counts}, episodes=length, seeds=seeds, save_at=1
        )
        mean = ja.stats.late_regret(result, last=1)
        study.report(f"Regret per episode, K = {length:,}", mean)
        harness.points(ax, mean.cells, mean, label=f"{length:,}")
        ax.plot(mean.estimate.idxmin(), mean.estimate.min(), "ko", markersize=9, fillstyle="none")
    ax.set(xscale="log", yscale="log", xlabel="Cells M", ylabel="Regret / K")
    ax.legend(title="K", loc="lower left", alignment="left")


def main(study):
    figure, (states, cells) = harness.panels("Cells against states", "The best M (circled)")
    seeds = study.pick(4, 32, 1024)
    against_states(study, states, seeds)
    against_cells(study, cells, seeds)
    return figure


if __name__ == "__main__":
    harness.run(main)
