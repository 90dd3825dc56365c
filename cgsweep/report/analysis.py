"""Computes a report's records from the results of its sweeps."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, mode, stdev

import numpy as np

from cgsweep.core.metrics import GRID_METRICS
from cgsweep.core.records import Spread
from cgsweep.report.cautions import cautions, departures, notes_of, omissions
from cgsweep.report.errors.answers import MIN_ROWS
from cgsweep.report.errors.sentences import cell_name
from cgsweep.report.looks import Looks, looks_at_test
from cgsweep.report.pairs import (
    comparable_methods,
    compare_pairs,
    covered_noise,
    experiment_of,
    id_losses,
)
from cgsweep.report.records import (
    HeldOutScores,
    Noise,
    Pair,
    Report,
    ReportColumn,
    ReportRow,
    SearchSummary,
    SelectedModel,
    Verdict,
    WeakestCell,
)
from cgsweep.report.remarks import describe_estimate
from cgsweep.report.results import MethodResults, ResultGroup, SweepResults
from cgsweep.report.verdicts import decide, scope, without_pairs
from cgsweep.store.store import Store
from cgsweep.system.formatting import join_names, percent, plural


def build_report(store: Store, ids: Sequence[str], groups: Sequence[ResultGroup]) -> Report:
    looks = looks_at_test(store, [sweep for group in groups for sweep in group.sweeps])
    return Report(
        title=_title(groups),
        ids=tuple(ids),
        columns=tuple(_column(group, looks) for group in groups),
        flags=(*omissions(store, ids, groups), *cautions(groups, looks)),
        departures=tuple(departures(groups)),
    )


def _title(groups: Sequence[ResultGroup]) -> str:
    paper = groups[0].paper
    if paper and all(group.paper == paper for group in groups):
        return paper.title
    methods = dict.fromkeys(method.row for group in groups for method in group.methods)
    return f"{join_names(methods)} on {join_names(group.title for group in groups)}"


def _column(group: ResultGroup, looks: Mapping[str, Looks]) -> ReportColumn:
    rows = [_row(method, group) for method in group.methods]
    scored = [set(row.scores) for row in rows if row.scores]
    available = set.intersection(*scored) if scored else set()
    metric = _deciding_metric(group, mode(row.objective for row in rows), available)
    verdict, pairs, noise = _judge(group, rows, metric)
    rows = [_with_standing(row, verdict, pairs) for row in rows]
    if metric and group.scenario_kind:
        by_scenario = (_by_scenario(method, metric) for method in group.methods)
        rows = [row.but(by_scenario=own) for row, own in zip(rows, by_scenario, strict=True)]
    return ReportColumn(
        title=group.title,
        measures=_shown_metrics(group, rows, available, metric),
        judged=metric,
        unit=("cells" if {"cells", "draws"} & set(noise) else "rows") if pairs else None,
        scenarios=len(group.methods[0].scenarios),
        rows=tuple(rows),
        pairs=pairs,
        verdict=verdict,
        held_out=_held_out_scores(group, metric) if metric else (),
        test_looks=max(looks[sweep.id].scored for sweep in group.sweeps),
        test_rows_shown=max(len(looks[sweep.id].shown_at) for sweep in group.sweeps),
        scenario_kind=group.scenario_kind,
        noise=noise,
        notes=tuple(notes_of(group)),
    )


def _judge(
    group: ResultGroup, rows: Sequence[ReportRow], metric: str | None
) -> tuple[Verdict, tuple[Pair, ...], tuple[Noise, ...]]:
    compared = [method.name for method in comparable_methods(group)]
    if metric is None or len(compared) < 2:
        verdict = without_pairs(rows, metric)
        limits = scope(group, metric, ()) if metric and verdict.kind == "single" else []
        if limits and not group.has_ood_test and len(rows[0].models) == 1:
            # The test score leaves out the missing cells, so alone it would promise too much.
            (model,) = rows[0].models
            limits += [describe_estimate(model.estimate)] if model.folds and model.estimate else []
        return verdict.but(detail=" ".join([verdict.detail, *limits])), (), ()
    experiment = experiment_of(group, metric)
    pairs = compare_pairs(experiment)
    noise = covered_noise(experiment, redrawn=group.scenario_kind == "draw")
    losses = list(id_losses(group, pairs[0].first)) if group.has_ood_test else []
    verdict = decide(pairs, metric, losses)
    sentences = [verdict.detail, *scope(group, metric, noise)]
    if skipped := [row.name for row in rows if row.name not in compared]:
        sentences.append(f"Methods with too few runs are not compared: {join_names(skipped)}.")
    return verdict.but(detail=" ".join(sentences)), pairs, noise


def _with_standing(row: ReportRow, verdict: Verdict, pairs: Sequence[Pair]) -> ReportRow:
    if row.name in verdict.leaders[:1]:
        return row.but(
            standing="wins" if verdict.kind == "win" else "tied", outcome=verdict.outcome
        )
    # The leader's pairs come first.
    outcome = next((pair.outcome for pair in pairs if pair.second == row.name), None)
    if outcome == "better":
        return row.but(standing="behind", outcome="worse")
    return row.but(standing="tied" if outcome else None, outcome=outcome)


def _by_scenario(method: MethodResults, metric: str) -> dict[str, Spread]:
    scores = {
        scenario: [run[metric] for run in each.metrics.values() if metric in run]
        for scenario, each in method.scenarios.items()
    }
    return {scenario: _spread(own) for scenario, own in scores.items() if own}


def _row(method: MethodResults, group: ResultGroup) -> ReportRow:
    by_seed, sweeps = method.scores_by_seed(), list(method.scenarios.values())
    unfinished = (each.sweep.state for each in sweeps if each.sweep.state != "finished")
    return ReportRow(
        name=method.name,
        sweeps=tuple(each.id for each in sweeps),
        state=next(unfinished, "finished"),
        objective=sweeps[0].plan.objective,
        scores={name: _spread(each) for name, each in by_seed.items()},
        by_seed=by_seed,
        published=group.paper_column.scores(method.row) if group.paper_column else {},
        effort=_search_summary(sweeps, by_seed) if by_seed else None,
        weakest=_weakest_cell(sweeps) if by_seed else None,
        models=tuple(_selected_models(method)),
        errors=tuple(_error_paragraphs(method.first)),
    )


def _error_paragraphs(results: SweepResults) -> Iterator[str]:
    """Yield what validation shows, and then the weakest test cell, since that may be another."""
    if results.selection is None:
        return
    if results.errors:
        yield from results.errors.summary
    else:
        yield f"Run `cgsweep errors {results.id}` once, and this report will say where errors go."
    cells = results.cells
    ranked = cells.rows >= (MIN_ROWS if cells.rows.max() >= MIN_ROWS else 1)
    accuracy = np.where(ranked, cells.accuracy, 1)
    if accuracy.min() < 1:
        domain, label = at = np.unravel_index(accuracy.argmin(), accuracy.shape)
        name = cell_name(results.plan.domains[domain], results.plan.classes[label])
        unseen = ", which was held out of training" if cells.held_out[at] else ""
        averaged = ", on average over the seeds" if len(results.metrics) > 1 else ""
        yield (
            f"On test, the worst is {name}{unseen}, with {percent(accuracy[at])}% of its "
            f"{plural(cells.rows[at], 'row')} right{averaged}."
        )


def _spread(scores: Sequence[float]) -> Spread:
    return Spread(mean=fmean(scores), sd=stdev(scores) if len(scores) > 1 else None, n=len(scores))


def _selected_models(method: MethodResults) -> Iterator[SelectedModel]:
    for scenario, each in method.scenarios.items():
        if each.selection:
            best = each.store.best(each.id)
            yield SelectedModel(
                sweep=each.id,
                scenario=scenario,
                method=best.method or each.sweep.method,
                reason=best.reason,
                estimate=best.estimate,
                refit_uri=best.refit_uri,
                folds=each.plan.folds,
            )


def _search_summary(
    sweeps: Sequence[SweepResults], by_seed: dict[str, tuple[float, ...]]
) -> SearchSummary:
    selections = [each.selection for each in sweeps if each.selection]
    search_scores = [each.winner.metrics[each.plan.objective] for each in sweeps]
    fresh_seeds, fresh_score = all(None not in each.metrics for each in sweeps), None
    # Fresh seeds train on all cells, so they have no score to compare with that of the folds.
    if fresh_seeds and not any(each.plan.folds for each in sweeps):
        by_sweep = ([run[x.plan.objective] for run in x.metrics.values()] for x in sweeps)
        fresh_score = fmean(map(fmean, by_sweep))
    on_test = by_seed.get(sweeps[0].plan.objective.replace("val/", "test/"))
    blend_gains = defaultdict(list)
    for selection, search_score in zip(selections, search_scores, strict=True):
        for kind, score in selection.blends.items():
            blend_gains[kind].append(score - search_score)
    costs = [each.store.cost(each.id) for each in sweeps]
    spent = zip(sweeps, costs, strict=True)
    return SearchSummary(
        trials=sum(len(each.search_trials) for each in sweeps),
        seconds=sum(cost.seconds if cost else x.cumulative_seconds()[-1] for x, cost in spent),
        cold_seconds=sum(cost.cold_seconds for cost in costs if cost) if all(costs) else None,
        search_score=fmean(search_scores),
        fresh_score=fresh_score,
        fall=None if fresh_score is None else fmean(search_scores) - fresh_score,
        blends={kind: fmean(gains) for kind, gains in blend_gains.items()},
        models=tuple(dict.fromkeys(selection.model.kind for selection in selections)),
        test_looks=max(each.selections_tested for each in sweeps),
        fresh_seeds=fresh_seeds,
        test_score=fmean(on_test) if on_test else None,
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
    if group.has_unseen_domain and group.sweeps[0].sweep.spec.select is None:
        preferred.append("ood_test/accuracy")
    preferred.append(f"test/{metric}")
    if metric in GRID_METRICS:  # These need test rows in cells that may have none.
        preferred.append("test/balanced_accuracy")
    return next((name for name in preferred if name in available), None)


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
        if group.scenario_kind:
            for scenario, spread in _by_scenario(method, metric).items():
                scores[scenario][method.name] = spread.mean
        elif (each := method.sweeps[0]).metrics:
            for domain, label in np.argwhere(each.cells.held_out & (each.cells.rows > 0)):
                cell = f"{each.plan.domains[domain]}:{each.plan.classes[label]}"
                scores[cell][method.name] = float(each.cells.accuracy[domain, label])
    hardest_first = sorted(scores, key=lambda name: fmean(scores[name].values()))
    return tuple(HeldOutScores(name=name, scores=scores[name]) for name in hardest_first)
