"""Computes a report's records from the results of its sweeps."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean, mode, stdev

import numpy as np

from cgsweep.core.records import Spread, selections_tested
from cgsweep.report.cautions import cautions, departures
from cgsweep.report.records import (
    HeldOutScores,
    Report,
    ReportColumn,
    ReportRow,
    SearchSummary,
    WeakestCell,
)
from cgsweep.report.results import MethodResults, ResultGroup, SweepResults
from cgsweep.report.verdicts import compare_pairs, decide
from cgsweep.store.store import Store
from cgsweep.system.formatting import join_names


def build_report(store: Store, ids: Sequence[str], groups: Sequence[ResultGroup]) -> Report:
    tested = _selections_tested(store, [sweep for group in groups for sweep in group.sweeps])
    return Report(
        title=_title(groups),
        ids=tuple(ids),
        columns=tuple(_column(group, tested) for group in groups),
        flags=tuple(cautions(groups)),
        departures=tuple(departures(groups)),
    )


def _title(groups: Sequence[ResultGroup]) -> str:
    paper = groups[0].paper
    if paper and all(group.paper == paper for group in groups):
        return paper.title
    methods = dict.fromkeys(method.row for group in groups for method in group.methods)
    return f"{join_names(methods)} on {join_names(group.title for group in groups)}"


def _column(group: ResultGroup, tested: Counter[str]) -> ReportColumn:
    rows = [_row(method, group) for method in group.methods]
    scored = [set(row.scores) for row in rows if row.scores]
    available = set.intersection(*scored) if scored else set()
    metric = _deciding_metric(group, mode(row.objective for row in rows), available)
    pairs, unit = compare_pairs(group, metric) if metric else ((), None)
    verdict = decide(rows, pairs, metric)
    standings = {name: "behind" for pair in pairs for name in (pair.first, pair.second)}
    standings |= dict.fromkeys(verdict.leaders, "wins" if verdict.kind == "win" else "tied")
    return ReportColumn(
        title=group.title,
        measures=_shown_metrics(group, rows, available, metric),
        judged=metric,
        unit=unit,
        scenarios=len(group.methods[0].scenarios),
        rows=tuple(row.but(standing=standings.get(row.name)) for row in rows),
        pairs=pairs,
        verdict=verdict,
        held_out=_held_out_scores(group, metric) if metric else (),
        test_looks=max(tested[sweep.plan.digests["test_labels"]] for sweep in group.sweeps),
    )


def _row(method: MethodResults, group: ResultGroup) -> ReportRow:
    by_seed, sweeps = method.scores_by_seed(), list(method.scenarios.values())
    unfinished = (each.sweep.state for each in sweeps if each.sweep.state != "finished")
    return ReportRow(
        name=method.name,
        sweeps=tuple(each.id for each in sweeps),
        state=next(unfinished, "finished"),
        objective=sweeps[0].plan.objective,
        scores={
            name: Spread(mean=fmean(each), sd=stdev(each) if len(each) > 1 else None, n=len(each))
            for name, each in by_seed.items()
        },
        by_seed=by_seed,
        published=group.paper_column.scores(method.row) if group.paper_column else {},
        effort=_search_summary(sweeps) if by_seed else None,
        weakest=_weakest_cell(sweeps) if by_seed else None,
    )


def _search_summary(sweeps: Sequence[SweepResults]) -> SearchSummary:
    selections = [each.selection for each in sweeps if each.selection]
    search_scores = [each.winner.metrics[each.plan.objective] for each in sweeps]
    fresh_score = None
    if all(None not in each.metrics for each in sweeps):
        by_sweep = ([run[x.plan.objective] for run in x.metrics.values()] for x in sweeps)
        fresh_score = fmean(map(fmean, by_sweep))
    blend_gains = defaultdict(list)
    for selection, search_score in zip(selections, search_scores, strict=True):
        for kind, score in selection.blends.items():
            blend_gains[kind].append(score - search_score)
    return SearchSummary(
        trials=sum(len(each.search_trials) for each in sweeps),
        seconds=sum(each.cumulative_seconds()[-1] for each in sweeps),
        search_score=fmean(search_scores),
        fresh_score=fresh_score,
        fall=None if fresh_score is None else fmean(search_scores) - fresh_score,
        blends={kind: fmean(gains) for kind, gains in blend_gains.items()},
        models=tuple(dict.fromkeys(selection.model.kind for selection in selections)),
        test_looks=max(each.selections_tested for each in sweeps),
    )


def _weakest_cell(sweeps: Sequence[SweepResults]) -> WeakestCell | None:
    cells = []
    for each in sweeps:
        if each.cells.rows.any():
            accuracy = each.cells.accuracy
            domain, label = np.unravel_index(np.nanargmin(accuracy), accuracy.shape)
            names = {"domain": each.plan.domains[domain], "label": each.plan.classes[label]}
            cells.append(WeakestCell(**names, accuracy=accuracy[domain, label]))
    return min(cells, key=lambda cell: cell.accuracy, default=None)


def _deciding_metric(group: ResultGroup, objective: str, available: set[str]) -> str | None:
    """Return the test metric of the verdict. It follows from the objective, not from any score."""
    split, _, metric = objective.partition("/")
    preferred = [group.paper_column.measures[-1]] if group.paper_column else []
    if split == "ood_val":
        preferred.append(f"ood_test/{metric}")
    return next((name for name in (*preferred, f"test/{metric}") if name in available), None)


def _shown_metrics(
    group: ResultGroup, rows: Sequence[ReportRow], available: set[str], deciding: str | None
) -> tuple[str, ...]:
    if group.paper_column:
        return tuple(dict.fromkeys([*group.paper_column.measures, *filter(None, [deciding])]))
    split = "test" if deciding else "val"
    accuracies = [f"{split}/accuracy"]
    if f"ood_{split}/accuracy" in available:
        seen = "id_test/accuracy" if "id_test/accuracy" in available else "id_val/accuracy"
        accuracies = [seen, f"ood_{split}/accuracy"]
    wanted = [*accuracies, deciding or rows[0].objective, f"{split}/worst_group_accuracy"]
    return tuple(name for name in dict.fromkeys(wanted) if name in available)


def _held_out_scores(group: ResultGroup, metric: str) -> tuple[HeldOutScores, ...]:
    scores: dict[str, dict[str, float]] = defaultdict(dict)
    for method in group.methods:
        for scenario, each in method.scenarios.items():
            if len(method.scenarios) > 1:
                if values := [run[metric] for run in each.metrics.values() if metric in run]:
                    scores[scenario][method.name] = fmean(values)
            elif each.metrics:
                for domain, label in np.argwhere(each.cells.held_out & (each.cells.rows > 0)):
                    cell = f"{each.plan.domains[domain]}:{each.plan.classes[label]}"
                    scores[cell][method.name] = float(each.cells.accuracy[domain, label])
    hardest_first = sorted(scores, key=lambda name: fmean(scores[name].values()))
    return tuple(HeldOutScores(name=name, scores=scores[name]) for name in hardest_first)


def _selections_tested(store: Store, reported: Sequence[SweepResults]) -> Counter[str]:
    """Count the selections scored on each test set, including those of unreported sweeps."""
    splits = {(each.sweep.dataset, each.sweep.spec.holdout) for each in reported}
    counts: Counter[str] = Counter()
    for sweep in store.sweeps():
        if (sweep.dataset, sweep.spec.holdout) in splits:
            tested = selections_tested(store.test_evaluations(sweep.id))
            counts[store.plan(sweep.id).digests["test_labels"]] += tested
    return counts
