"""Learns a portfolio from tables: greedily, the fine-tunes that best complete those before them."""

from collections.abc import Sequence
from itertools import product
from statistics import fmean

from benchmarks.replay.table import Setting, Table
from cgsweep.core.space import Params
from cgsweep.sweep.search.finetuning import FINETUNE_NAMES, Strategy

SIZE = 3
RATES = (1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2)
CANDIDATES: list[Params] = [
    {"lr": rate, "epochs": epochs, "batchnorm": batchnorm}
    for rate, epochs, batchnorm in product(RATES, (1, 3), ("fixed", "live"))
]


def learn(tables: Sequence[Table]) -> Strategy:
    portfolio: tuple[Params, ...] = ()
    for _ in range(SIZE):
        longer = ((*portfolio, each) for each in CANDIDATES if each not in portfolio)
        portfolio = max(longer, key=lambda each: _value(Strategy(each), tables))
    return Strategy(portfolio)


def _value(strategy: Strategy, tables: Sequence[Table]) -> tuple[float, float]:
    """Return the mean gain over the best head: of the best member, and to break ties, of all."""
    gains = []
    for table, seed in product(tables, (0, 1)):
        head = max(each.final(seed).validation for each in table.heads)
        for settings in _on_each_head(strategy, table):
            gains.append([max(0, each.final(seed).validation - head) for each in settings])
    return round(fmean(map(max, gains)), 3), fmean(map(sum, gains))


def _on_each_head(strategy: Strategy, table: Table) -> list[list[Setting]]:
    first, *grid = table.finetunes
    heads = {repr(head): head for each in grid for head in [_head(each.params)]}.values()
    starts = strategy.starts(table.space)[1:]
    return [[first, *(table.nearest_finetune(x | head) for x in starts)] for head in heads]


def _head(params: Params) -> Params:
    return {name: value for name, value in params.items() if name not in FINETUNE_NAMES}
