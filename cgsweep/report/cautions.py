"""Lists what makes a report's numbers less comparable, with each other or with a paper's."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from cgsweep.core.space import show_value
from cgsweep.core.spec import SweepSpec
from cgsweep.report.looks import Looks
from cgsweep.report.results import MethodResults, ResultGroup, SweepResults
from cgsweep.store.store import Store
from cgsweep.system.formatting import join_names, plural

_CACHE_NOTE = "The cache saved"
"""How the note begins that the Search table makes needless."""
# These options change where and how fast a sweep runs, but none of its results.
_EXECUTION_OPTIONS = {
    *("name", "data_root", "keep", "thumbnails", "executor", "trial_timeout"),
    *("gpus_per_trial", "cpus_per_trial", "max_concurrent", "compile"),
}


def cautions(groups: Sequence[ResultGroup], looks: Mapping[str, Looks]) -> Iterator[str]:
    """Yield a sentence for each unequal condition and each incomplete result."""
    by_column = defaultdict(list)
    for group in groups:
        fingerprint = group.sweeps[0].plan.fingerprint[:8]
        by_column[group.column_name].append(f"{fingerprint} for {group.methods[0].source_id}")
    for fingerprints in by_column.values():
        if len(fingerprints) > 1:
            yield (
                f"The data fingerprints differ ({join_names(fingerprints)}): the inputs, labels or "
                "splits are not the same, so these sweeps are not compared with each other."
            )
    for group in groups:
        prefix = f"{group.title}: " if len(groups) > 1 else ""
        yield from (prefix + caution for caution in _unequal_conditions(group))
        for method in group.methods:
            yield from (prefix + caution for caution in _method_cautions(method))
        if later := [x.name for x in group.methods if _selected_after_a_look(x, looks)]:
            yield (
                f"{prefix}Test rows had been shown before the model of {join_names(later)} was "
                "selected. If they guided any choice, the test scores are too high."
            )


def omissions(store: Store, ids: Sequence[str], groups: Sequence[ResultGroup]) -> Iterator[str]:
    """Yield a sentence for each comparison that has sweeps which the report leaves out."""
    reported = {each.id for group in groups for each in group.sweeps}
    for comparison in filter(None, map(store.comparison, dict.fromkeys(ids))):
        if missing := [each for each in comparison.sweeps if each not in reported]:
            yield (
                f"The report leaves out {join_names(missing)}, because some sweeps of "
                f"{comparison.id} have not had their data checked. See `cgsweep status "
                f"{comparison.id}`."
            )


def _selected_after_a_look(method: MethodResults, looks: Mapping[str, Looks]) -> bool:
    return any(
        at < each.selection.created_at.timestamp()
        for each in method.sweeps
        if each.selection
        for at in looks[each.id].shown_at
    )


def _conditions(results: SweepResults) -> dict[str, str]:
    """Describe the conditions that should be equal for all the methods of a group."""
    trials, seconds = plural(results.sweep.trials_total, "trial"), results.sweep.spec.budget
    return {
        "objectives": results.plan.objective,
        "backbones": f"{results.backbone}, frozen" if results.plan.frozen else results.backbone,
        "budgets": f"{trials} in {seconds:g} s" if seconds else trials,
    }


def _unequal_conditions(group: ResultGroup) -> Iterator[str]:
    for condition in _conditions(group.sweeps[0]):
        methods = defaultdict(list)
        for method in group.methods:
            for value in dict.fromkeys(_conditions(each)[condition] for each in method.sweeps):
                methods[value].append(method.name)
        if len(methods) > 1:
            values = (f"{value} for {join_names(names)}" for value, names in methods.items())
            yield f"The {condition} differ: {'; '.join(values)}."


def _method_cautions(method: MethodResults) -> Iterator[str]:
    sweeps = list(method.scenarios.values())
    if unfinished := [each.sweep for each in sweeps if each.sweep.state != "finished"]:
        first = next((sweep for sweep in unfinished if sweep.state == "failed"), unfinished[0])
        state = "failed" if first.state == "failed" else f"is {first.state}"
        result = "shows an earlier result" if method.seeds else "has no result"
        caution = f"{method.name} {result}: {first.id} {state}."
        if len(sweeps) > 1:
            caution += f" {len(unfinished)} of its {len(sweeps)} scenarios have not finished."
        yield f"{caution} {first.error}" if first.error else caution
    for each in (x for x in sweeps if x.losses):
        yield (
            f"{each.losses} in {each.id}, so the scores of {method.name} may be too low. "
            f"See `cgsweep trials {each.id}`."
        )
    repeats = [t for x in sweeps if x.selection for t in x.trials if t.confirms == x.winner.number]
    if failed := sum(trial.state == "failed" for trial in repeats):
        seeds = plural(failed, "fresh seed")
        yield f"{seeds} of {method.name} failed. Its scores omit failures, so they may be too high."
    if (tested := max(each.selections_tested for each in sweeps)) > 1:
        yield (
            f"{method.name} was extended after its test scores were known: the test set has been "
            f"scored for {tested} of its selections."
        )


def departures(groups: Sequence[ResultGroup]) -> Iterator[str]:
    """Yield the ways in which a reproduction differs from its paper's protocol."""
    changes: list[str] = []
    known: list[str] = []
    for group in groups:
        if group.paper is None or group.paper_column is None:
            continue
        known += [*group.paper.departures, *group.paper_column.departures]
        for method in group.methods:
            if method.row in group.paper.rows:
                paper_spec = SweepSpec.parse(group.paper.options(group.column_name, method.row))
                changes += _changed_options(paper_spec, method)
    if changes:
        yield f"This run changes the paper's protocol: {', '.join(dict.fromkeys(changes))}."
    yield from dict.fromkeys(known)


def _changed_options(paper_spec: SweepSpec, method: MethodResults) -> Iterator[str]:
    sweep = method.sweeps[0].sweep
    options = sweep.spec.but(trials=sweep.trials_total).fields()
    if len(method.scenarios) > 1:
        options["holdout"] = ("each",)
    for name, value in options.items():
        paper = getattr(paper_spec, name)
        if name in _EXECUTION_OPTIONS or value == paper:
            continue
        if name in ("set", "data"):
            yield from (f"{k}={show_value(v)}" for k, v in value.items() if paper.get(k, ()) != v)
        elif name in ("space", "prompts", "class_names"):
            yield f"its own {name}"
        else:
            yield f"{name}={' '.join(value) if type(value) is tuple else show_value(value)}"


def notes_of(group: ResultGroup) -> Iterator[str]:
    """Yield the notes of each method's sweep in the first scenario.

    A note that not every sweep has starts with its scenarios or its methods.
    """
    sweeps = [(x.name, *pair) for x in group.methods for pair in x.scenarios.items()]
    notes = (note for _, name, x in sweeps if name == sweeps[0][1] for note in x.notes)
    for note in dict.fromkeys(x for x in notes if not x.startswith(_CACHE_NOTE)):
        holders = [(method, name) for method, name, each in sweeps if note in each.notes]
        methods, scenarios = (dict.fromkeys(x[side] for x in holders) for side in (0, 1))
        limits = [methods] if len(methods) < len(group.methods) else []
        if len(scenarios) < len(group.methods[0].scenarios):
            limits.append(scenarios)
        prefix = ", ".join(join_names(names, 4) for names in limits)
        yield f"{prefix}: {note}" if prefix else note
