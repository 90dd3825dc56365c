"""A report's scores, intervals and verdicts."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from statistics import fmean, stdev
from typing import Literal

import numpy as np

from cgsweep.core.records import Spread, selections_tested
from cgsweep.report import words
from cgsweep.report.caveats import departures, flags
from cgsweep.report.evidence import Evidence
from cgsweep.report.intervals import FEWEST_CELLS, Jackknife, Runs, interval
from cgsweep.report.lineup import Entry, Lineup
from cgsweep.report.summary import LEVEL, Cell, Column, Effort, HeldOut, Pair, Report, Row, Verdict
from cgsweep.store.store import Store

Unit = Literal["cells", "rows"]


def judge(store: Store, ids: Sequence[str], lineups: Sequence[Lineup]) -> Report:
    looks = _workspace_looks(store, [sweep for lineup in lineups for sweep in lineup.sweeps])
    return Report(
        title=_title(lineups),
        ids=tuple(ids),
        columns=tuple(_column(lineup, looks) for lineup in lineups),
        flags=tuple(flags(lineups)),
        departures=tuple(departures(lineups)),
    )


def _column(lineup: Lineup, looks: Counter[str]) -> Column:
    rows = [_row(entry, lineup) for entry in lineup.entries]
    metric = _judged(lineup, rows)
    ranked = _rivals(rows, metric)
    pairs, unit = _pairs(lineup, ranked, metric) if metric and len(ranked) > 1 else ((), None)
    verdict = _verdict(rows, ranked, pairs, metric)
    standings = {name: "behind" for pair in pairs for name in (pair.first, pair.second)}
    standings |= dict.fromkeys(verdict.leaders, "wins" if verdict.kind == "win" else "tied")
    return Column(
        title=lineup.title,
        measures=_measures(lineup, rows, metric),
        judged=metric,
        unit=unit,
        scenarios=len(lineup.entries[0].scenarios),
        rows=tuple(row.but(standing=standings.get(row.name)) for row in rows),
        pairs=pairs,
        verdict=verdict,
        held_out=_held_out(lineup, metric),
        test_looks=max(looks[sweep.plan.digests["test_labels"]] for sweep in lineup.sweeps),
    )


def _title(lineups: Sequence[Lineup]) -> str:
    papers = {lineup.paper.title if lineup.paper else "" for lineup in lineups}
    if len(papers) == 1 and "" not in papers:
        return papers.pop()
    methods = dict.fromkeys(entry.row for lineup in lineups for entry in lineup.entries)
    return f"{words.listed(methods)} on {words.listed(each.title for each in lineups)}"


def _row(entry: Entry, lineup: Lineup) -> Row:
    by_seed, sweeps = entry.by_seed(), list(entry.scenarios.values())
    states = (each.sweep.state for each in sweeps if each.sweep.state != "finished")
    return Row(
        name=entry.name,
        sweeps=tuple(each.id for each in sweeps),
        state=next(states, "finished"),
        objective=sweeps[0].plan.objective,
        scores={
            name: Spread(mean=fmean(each), sd=stdev(each) if len(each) > 1 else None, n=len(each))
            for name, each in by_seed.items()
        },
        by_seed=by_seed,
        published=lineup.column.figures(entry.row) if lineup.column else {},
        effort=_effort(sweeps) if by_seed else None,
        weakest=_weakest(sweeps) if by_seed else None,
    )


def _effort(sweeps: Sequence[Evidence]) -> Effort:
    won, fresh, models = [], [], []
    gains: dict[str, list[float]] = {}
    for each in sweeps:
        assert each.selection is not None
        objective = each.plan.objective
        won.append(each.winner.metrics[objective])
        if None not in each.runs:
            fresh.append(fmean(run.metrics[objective] for run in each.runs.values()))
        for kind, score in each.selection.blends.items():
            gains.setdefault(kind, []).append(score - won[-1])
        models.append(each.selection.model.kind)
    repeated = len(fresh) == len(won)
    return Effort(
        trials=sum(len(each.searched) for each in sweeps),
        seconds=sum(each.costs()[-1] for each in sweeps),
        search_score=fmean(won),
        fresh_score=fmean(fresh) if repeated else None,
        fall=fmean(won) - fmean(fresh) if repeated else None,
        blends={kind: fmean(each) for kind, each in gains.items()},
        models=tuple(dict.fromkeys(models)),
        test_looks=max(each.test_looks for each in sweeps),
    )


def _weakest(sweeps: Sequence[Evidence]) -> Cell | None:
    found = []
    for each in sweeps:
        if each.cells.rows.any():
            accuracy = each.cells.accuracy
            domain, label = np.unravel_index(np.nanargmin(accuracy), accuracy.shape)
            names = {"domain": each.plan.domains[domain], "label": each.plan.classes[label]}
            found.append(Cell(**names, accuracy=accuracy[domain, label]))
    return min(found, key=lambda cell: cell.accuracy, default=None)


def _scored(rows: Sequence[Row]) -> set[str]:
    each = [set(row.scores) for row in rows if row.scores]
    return set.intersection(*each) if each else set()


def _judged(lineup: Lineup, rows: Sequence[Row]) -> str | None:
    """The objective's counterpart on test. It is settled before any test score is read."""
    split, _, metric = Counter(row.objective for row in rows).most_common(1)[0][0].partition("/")
    wanted = [
        *(lineup.column.measures[-1:] if lineup.column else ()),
        *([f"ood_test/{metric}"] if split == "ood_val" else ()),
        f"test/{metric}",
    ]
    return next((name for name in wanted if name in _scored(rows)), None)


def _measures(lineup: Lineup, rows: Sequence[Row], judged: str | None) -> tuple[str, ...]:
    scored = _scored(rows)
    if lineup.column:
        return tuple(dict.fromkeys([*lineup.column.measures, *filter(None, [judged])]))
    kind = "test" if judged else "val"
    sides = [f"{kind}/accuracy"]
    if f"ood_{kind}/accuracy" in scored:
        seen = "id_test/accuracy" if "id_test/accuracy" in scored else "id_val/accuracy"
        sides = [seen, f"ood_{kind}/accuracy"]
    wanted = [*sides, judged or rows[0].objective, f"{kind}/worst_group_accuracy"]
    return tuple(name for name in dict.fromkeys(wanted) if name in scored)


def _rivals(rows: Sequence[Row], metric: str | None) -> list[Row]:
    """Those whose seeds have a spread, best first."""
    if metric is None:
        return []
    repeated = (row for row in rows if row.scores and row.scores[metric].n > 1)
    return sorted(repeated, key=lambda row: -row.scores[metric].mean)


def _pairs(lineup: Lineup, ranked: Sequence[Row], metric: str) -> tuple[tuple[Pair, ...], Unit]:
    entries = {entry.name: entry for entry in lineup.entries}
    split, _, measure = metric.partition("/")
    runs: dict[str, list[Runs]] = {row.name: [] for row in ranked}
    by_cells = False
    for sweeps in zip(*(entries[name].sweeps for name in runs), strict=True):
        test = sweeps[0].test_rows()
        taken = test["ood"] if split == "ood_test" else np.ones_like(test["ood"])
        labels, domains, ood = (test[name][taken] for name in ("labels", "domains", "ood"))
        tested = {
            name: [(each.runs[s].metrics[metric], each.predicted(s)[taken]) for s in seeds]
            for name, each in zip(runs, sweeps, strict=True)
            if (seeds := entries[name].seeds)
        }
        every = [run for each in tested.values() for run in each]
        unscored = _unscored(labels, domains, every) if measure == "worst_domain_accuracy" else []
        jackknife = Jackknife(labels, domains, ood, measure, unscored)
        by_cells |= jackknife.by_cells
        for name, each in tested.items():
            runs[name].append(Runs.of(jackknife, *zip(*each, strict=True)))
    cell_each = split == "ood_test" and len(lineup.entries[0].scenarios) >= FEWEST_CELLS
    pairs, alpha = [], LEVEL / math.comb(len(runs), 2)
    for first, second in combinations(runs, 2):
        low, high = interval(runs[first], runs[second], alpha, cell_each)
        pairs.append(
            Pair(
                first=first,
                second=second,
                difference=(low + high) / 2,
                low=max(low, -1),
                high=min(high, 1),
                different=low > 0,
            )
        )
    return tuple(pairs), "cells" if by_cells or cell_each else "rows"


def _unscored(
    labels: np.ndarray, domains: np.ndarray, runs: Sequence[tuple[float, np.ndarray]]
) -> list[int]:
    """A domain below a run's recorded worst is one that the metric leaves out, as FMoW's Other."""
    rows = np.bincount(domains)
    below = [np.bincount(domains, found == labels) < worst * rows - 1e-6 for worst, found in runs]
    return np.flatnonzero(np.any(below, axis=0)).tolist()


def _verdict(
    rows: Sequence[Row], ranked: Sequence[Row], pairs: Sequence[Pair], metric: str | None
) -> Verdict:
    def undecided(detail: str) -> Verdict:
        return Verdict(kind="undecided", headline="No verdict", detail=detail)

    if not any(row.scores for row in rows):
        return undecided("No method has a result.")
    if metric is None:
        return undecided("There are no test rows. The scores are of validation, and run high.")
    name = words.metric_words(metric)
    if len(rows) == 1:
        score = rows[0].scores[metric]
        detail = (
            f"The mean ± sd of the winning setting over {score.n} fresh seeds, on test."
            if score.n > 1
            else "One run on test, so nothing is known of how it varies. Use --seeds 3."
        )
        headline = f"{rows[0].name}: {words.spread(score)} {name}"
        return Verdict(kind="single", headline=headline, detail=detail)
    if not pairs:
        if sum(bool(row.scores) for row in rows) < 2:
            return undecided("Only one method has a result.")
        return undecided("One run cannot tell a method from its seed. Use --seeds 3.")

    leader = ranked[0].name
    own = [pair for pair in pairs if pair.first == leader]
    tied = [pair.second for pair in own if not pair.different]
    beaten = [pair.second for pair in own if pair.different]
    gap = words.percent(abs(own[0].difference))
    lead = f"{leader} leads {own[0].second} by {gap} points of {name}"
    if not tied:
        bounds = f"{words.percent(own[0].low)} to {words.percent(own[0].high)}"
        detail = f"{lead} (interval {bounds})."
    elif own[0].different:
        detail = f"{lead}, and beats {words.listed(beaten)}, but not {words.listed(tied)}."
    else:
        detail = f"{lead}, which chance can explain."
        if gap == "0.0":
            detail = f"{leader} and {own[0].second} are level in {name}."
        detail += f" {leader} beats {words.listed(beaten)}." * bool(beaten)
    if left := [row.name for row in rows if row not in ranked]:
        detail += f" Not judged, for want of two fresh seeds: {words.listed(left)}."
    return Verdict(
        kind="tie" if tied else "win",
        leaders=(leader, *tied),
        headline=f"Tie between {words.listed([leader, *tied])}" if tied else f"{leader} wins",
        detail=detail,
    )


def _held_out(lineup: Lineup, metric: str | None) -> tuple[HeldOut, ...]:
    scores: dict[str, dict[str, float]] = {}
    for entry in lineup.entries:
        for scenario, each in entry.scenarios.items():
            if metric is None or not each.runs:
                continue
            if len(entry.scenarios) > 1:
                values = [
                    run.metrics[metric] for run in each.runs.values() if metric in run.metrics
                ]
                found = {scenario: fmean(values)} if values else {}
            else:
                places = np.argwhere(each.cells.held_out & (each.cells.rows > 0))
                found = {each.cell_name(*at): each.cells.accuracy[*at] for at in places}
            for name, value in found.items():
                scores.setdefault(name, {})[entry.name] = float(value)
    ordered = sorted(scores, key=lambda name: fmean(scores[name].values()))
    return tuple(HeldOut(name=name, scores=scores[name]) for name in ordered)


def _workspace_looks(store: Store, reported: Sequence[Evidence]) -> Counter[str]:
    """By test set. A sweep that was left out of the report has looked at it all the same."""
    own = {each.id: each for each in reported}
    looks: Counter[str] = Counter()
    for each in own.values():
        looks[each.plan.digests["test_labels"]] += each.test_looks
    splits = {(each.sweep.dataset, each.sweep.spec.holdout) for each in reported}
    for sweep in store.sweeps():
        if sweep.id not in own and (sweep.dataset, sweep.spec.holdout) in splits:
            tested = selections_tested(store.test_evaluations(sweep.id))
            looks[store.plan(sweep.id).digests["test_labels"]] += tested
    return looks
