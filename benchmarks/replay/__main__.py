"""Replays searches on the recorded tables, and prints the tables of docs/search.md.

python -m benchmarks.replay [--seeds N] [--only compare options stopping workers peers portfolios]
"""

import argparse
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.common import table as show
from benchmarks.replay import portfolio, searches
from benchmarks.replay.searches import PEER, OptunaSearch, Shipped
from benchmarks.replay.table import Account, Exhausted, Table
from benchmarks.replay.tasks import TASKS
from benchmarks.replay.workers import elapsed
from cgsweep.sweep.search.finetuning import FINETUNE_NAMES, Strategy

Search = Callable[[Account, int], None]
TABLES = [Table(name) for name in TASKS]
CLEAR_GAIN = 0.02
HELPED = np.array([table.gain() >= CLEAR_GAIN for table in TABLES])


@cache
def learnt_without(dataset: str) -> Strategy:
    return portfolio.learn([table for table in TABLES if table.dataset != dataset])


def ours(changes: Mapping[str, Any] = {}, **options: Any) -> Search:
    """Return the shipped policy, with a portfolio that has not seen the task's data set."""

    def search(account: Account, seed: int) -> None:
        strategy = replace(learnt_without(account.table.dataset), **changes)
        Shipped(strategy, **options)(account, seed)

    return search


def _after_like_task(account: Account, seed: int) -> None:
    """Put the best fine-tune of the task beside this one, on like data, before the portfolio."""
    like = TABLES[TABLES.index(account.table) ^ 1]
    winner = max(like.finetunes, key=lambda each: each.final(account.seed).validation)
    entry = {k: v for k, v in winner.params.items() if k in FINETUNE_NAMES}
    Shipped(Strategy((entry, *learnt_without(account.table.dataset).portfolio[:-1])))(account, seed)


def replay(
    search: Search, seeds: int, like: list[list[Account]] | None = None
) -> list[list[Account]]:
    """Run each task's searches until they reach the target, and have spent as much as `like`."""
    found: list[list[Account]] = []
    for place, table in enumerate(TABLES):
        horizons = [each.spent for each in like[place]] if like else [0.0] * seeds
        found.append([Account(table, seed % 2, horizons[seed]) for seed in range(seeds)])
        for seed, account in enumerate(found[-1]):
            with suppress(Exhausted):
                search(account, seed)
    return found


def replay_to_the_end(search: Search, seeds: int) -> list[list[Account]]:
    def unlimited(account: Account, seed: int) -> None:
        account.horizon = None
        search(account, seed)

    return replay(unlimited, seeds)


def costs(runs: list[list[Account]]) -> np.ndarray:
    """Return tasks × seeds of the time to the target. A search that misses it has its total."""
    return np.array([[each.reached_at or each.spent for each in task] for task in runs])


def cost_cells(runs: list[list[Account]]) -> list[str]:
    reached = (fmean(each.reached_at is not None for each in task) for task in runs)
    means = costs(runs).mean(1)
    cells = [
        f"{x:.1f}" + (f" ({r:.0%})" if r < 1 else "") for x, r in zip(means, reached, strict=True)
    ]
    return [*cells, f"{_geometric(means):.1f}", f"{_geometric(means[HELPED]):.1f}"]


def ratio_cells(peer: np.ndarray, own: np.ndarray) -> list[str]:
    """Return the ratios of mean costs, with 90% bootstrap intervals over the search seeds."""
    draws = np.random.default_rng(0).integers(peer.shape[1], size=(2000, peer.shape[1]))
    draws[0] = np.arange(peer.shape[1])
    ratios = peer[:, draws].mean(2) / own[:, draws].mean(2)
    rows = [*ratios, _geometric(ratios), _geometric(ratios[HELPED])]
    return ["{:.1f}× ({:.1f}–{:.1f})".format(x[0], *np.quantile(x, [0.05, 0.95])) for x in rows]


def compare(seeds: int) -> None:
    default = replay_to_the_end(ours(stops=True), seeds)
    runs = {
        "cgsweep": replay(ours(), seeds),
        "TPE with Hyperband": replay(PEER, seeds, default),
        "Random search": replay(searches.random_search, seeds, default),
        "Best head, then one fine-tune": replay(searches.head_then_one_finetune, seeds, default),
    }
    show(["", *TASKS], [["Fine-tuning's gain", *(f"{100 * x.gain():+.1f}" for x in TABLES)]])
    rows = [[name, *cost_cells(each)] for name, each in runs.items()]
    rows.append(
        [
            "TPE over cgsweep",
            *ratio_cells(*map(costs, (runs["TPE with Hyperband"], runs["cgsweep"]))),
        ]
    )
    floor = np.array([[table.least_cost(seed % 2) for seed in range(seeds)] for table in TABLES])
    bound = ratio_cells(costs(runs["TPE with Hyperband"]), floor)
    rows.append(["TPE over a search that knows the answer", *(x.split()[0] for x in bound)])
    show(["CPU s to the target", *TASKS, "All", "Where it helps"], rows)

    spent = np.array([[each.spent for each in task] for task in default])
    rows = [["A default sweep's CPU s", *(f"{x:.0f}" for x in spent.mean(1)), ""]]
    for name, each in (runs | {"cgsweep": default}).items():
        rows.append([name, *_means(_judged(each, spent, "test"))])
    show(["Test score at that cost", *TASKS, "Mean"], rows)


def options(seeds: int) -> None:
    """Show what each part of the policy is worth."""
    _show_costs(
        {
            "cgsweep": ours(),
            "Without frozen heads": ours(screens=False),
            "Without the portfolio": ours({"portfolio": ()}),
            "Without halving": ours(reduction=None),
            "Pausing the portfolio at a quarter": ours({"first_pause": 0}),
            "Promoting a quarter": ours(reduction=4),
            "Starting from a like task's winner": _after_like_task,
            "TPE with Hyperband, after the frozen heads": replace(PEER, heads_first=True),
        },
        seeds,
    )


def stopping(seeds: int) -> None:
    searches = {f"Patience {count}": ours({"patience": count}, stops=True) for count in (4, 8, 20)}
    rows = []
    for name, search in (searches | {"Without halving": ours(stops=True, reduction=None)}).items():
        runs = replay_to_the_end(search, seeds)
        spent = np.array([[each.spent for each in task] for task in runs])
        scores = (f"{100 * _judged(runs, spent, x).mean():.1f}" for x in ("validation", "test"))
        rows.append([name, f"{_geometric(spent.mean(1)):.0f}", *scores])
    show(["A default sweep", "CPU s", "Validation", "Test"], rows)


def workers(seeds: int) -> None:
    """Show what many workers gain, and what waves cost, with and without a fitting portfolio."""
    rows = []
    for known, count, waves in [
        (True, 1, True),
        (True, 4, True),
        *((known, 32, waves) for known in (True, False) for waves in (True, False)),
    ]:
        runs, times = [], []
        for table in TABLES:
            strategy = learnt_without(table.dataset) if known else Strategy(())
            runs.append([Account(table, seed % 2) for seed in range(seeds)])
            each = (elapsed(x, n, strategy, count, 20, waves) for n, x in enumerate(runs[-1]))
            times.append(fmean(each))
        spent = np.array([[each.spent for each in task] for task in runs])
        scores = (f"{100 * _judged(runs, spent, x).mean():.1f}" for x in ("validation", "test"))
        costs = (f"{_geometric(x):.1f}" for x in (np.array(times), spent.mean(1)))
        rows.append([known, count, waves, *costs, *scores])
    show(["Portfolio", "Workers", "Waves", "Elapsed s", "Worker s", "Validation", "Test"], rows)


def peers(seeds: int) -> None:
    grid = [
        OptunaSearch(pruner, reduction, start, multivariate)
        for pruner, reduction in (("asha", 2), ("asha", 4), ("hyperband", 2))
        for start, multivariate in ((10, False), (4, False), (4, True))
    ]
    _show_costs({str(each): each for each in grid}, seeds)


def portfolios(seeds: int) -> None:
    datasets = dict.fromkeys(["", *(table.dataset for table in TABLES)])
    show(["Left out", "Portfolio"], ([x or "none", learnt_without(x).portfolio] for x in datasets))


def _show_costs(named: Mapping[str, Search], seeds: int) -> None:
    rows = ([name, *cost_cells(replay(search, seeds))] for name, search in named.items())
    show(["CPU s to the target", *TASKS, "All", "Where it helps"], rows)


def _judged(runs: list[list[Account]], spent: np.ndarray, score: str) -> np.ndarray:
    return np.array(
        [
            [getattr(each.judged(limit), score) for each, limit in zip(*task, strict=True)]
            for task in zip(runs, spent, strict=True)
        ]
    )


def _means(scores: np.ndarray) -> list[str]:
    return [f"{100 * x:.1f}" for x in (*scores.mean(1), scores.mean())]


def _geometric(values: np.ndarray) -> np.ndarray:
    return np.exp(np.log(values).mean(0))


def main() -> None:
    parts = {x.__name__: x for x in (compare, options, stopping, workers, peers, portfolios)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--only", nargs="+", choices=parts, default=["compare"])
    given = parser.parse_args()
    for name in given.only:
        parts[name](given.seeds)


if __name__ == "__main__":
    main()
