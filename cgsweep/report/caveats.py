"""What a reader should know before trusting a report's numbers."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from cgsweep.core.space import show_value
from cgsweep.core.spec import SweepSpec
from cgsweep.report.evidence import Evidence
from cgsweep.report.lineup import Entry, Lineup
from cgsweep.report.words import counted, listed

# These change where and how fast a sweep runs, and none of its numbers.
_PLACEMENT = {
    *("name", "data_root", "keep", "executor", "trial_timeout"),
    *("gpus_per_trial", "cpus_per_trial", "max_concurrent"),
}
_SHOULD_MATCH: dict[str, Callable[[Evidence], str]] = {
    "objectives": lambda each: each.plan.objective,
    "backbones": lambda each: each.backbone + ", frozen" * each.plan.frozen,
    "budgets": lambda each: (
        counted(each.sweep.trials_total, "trial")
        + (f" in {each.sweep.spec.budget:g} s" if each.sweep.spec.budget else "")
    ),
}


def flags(lineups: Sequence[Lineup]) -> Iterator[str]:
    places = defaultdict(list)
    for lineup in lineups:
        places[lineup.place].append(lineup)
    for alike in places.values():
        if len(alike) > 1:
            prints = (f"{x.sweeps[0].plan.fingerprint[:8]} for {x.entries[0].owner}" for x in alike)
            yield (
                f"The data fingerprints differ ({listed(prints)}): the inputs, labels or splits "
                "are not the same, so these are judged apart."
            )
    for lineup in lineups:
        where = f"{lineup.title}: " if len(lineups) > 1 else ""
        found = [*_mismatches(lineup), *(x for entry in lineup.entries for x in _troubles(entry))]
        yield from (where + flag for flag in found)


def _mismatches(lineup: Lineup) -> Iterator[str]:
    for what, read in _SHOULD_MATCH.items():
        names = defaultdict(list)
        for entry in lineup.entries:
            for value in dict.fromkeys(map(read, entry.sweeps)):
                names[value].append(entry.name)
        if len(names) > 1:
            parts = "; ".join(f"{value} for {listed(rows)}" for value, rows in names.items())
            yield f"The {what} differ: {parts}."


def _troubles(entry: Entry) -> Iterator[str]:
    sweeps = list(entry.scenarios.values())
    if unfinished := [each for each in sweeps if each.sweep.state != "finished"]:
        first = next((x for x in unfinished if x.sweep.state == "failed"), unfinished[0]).sweep
        state = "failed" if first.state == "failed" else f"is {first.state}"
        share = f" {len(unfinished)} of its {len(sweeps)} scenarios have not finished."
        result = "shows an earlier selection" if entry.seeds else "has no result"
        yield (
            f"{entry.name} {result}: {first.id} {state}."
            + share * (len(sweeps) > 1)
            + (f" {first.error}" if first.error else "")
        )
    if failed := sum(each.failed_seeds for each in sweeps if each.selection):
        yield (
            f"{counted(failed, 'fresh seed')} of {entry.name} failed. The scores leave them out, "
            "and so flatter it."
        )
    if (looks := max(each.test_looks for each in sweeps)) > 1:
        yield (
            f"{entry.name} was extended after its test scores were known: test has been scored "
            f"for {looks} of its selections."
        )


def departures(lineups: Sequence[Lineup]) -> Iterator[str]:
    changes: dict[str, None] = {}
    known: list[str] = []
    for lineup in lineups:
        if lineup.paper is None or lineup.column is None:
            continue
        known += [*lineup.paper.departures, *lineup.column.departures]
        for entry in lineup.entries:
            if entry.row in lineup.paper.rows:
                theirs = SweepSpec.parse(lineup.paper.options(lineup.place, entry.row))
                changes |= dict.fromkeys(_changes(theirs, entry))
    if changes:
        yield f"This run changes the paper's protocol: {', '.join(changes)}."
    yield from dict.fromkeys(known)


def _changes(theirs: SweepSpec, entry: Entry) -> Iterator[str]:
    sweep = entry.sweeps[0].sweep
    ours = sweep.spec.but(trials=sweep.trials_total).fields()
    if len(entry.scenarios) > 1:
        ours["holdout"] = ("each",)
    for name, value in ours.items():
        was = getattr(theirs, name)
        if name in _PLACEMENT or value == was:
            continue
        if name in ("set", "data"):
            yield from (f"{k}={show_value(v)}" for k, v in value.items() if was.get(k, ()) != v)
        elif name in ("space", "prompts", "class_names"):
            yield f"its own {name}"
        else:
            yield f"{name}={' '.join(value) if type(value) is tuple else show_value(value)}"
