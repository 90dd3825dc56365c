"""Prints what a dry run found."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from cgsweep.cli import output
from cgsweep.cli.views import setting_text
from cgsweep.core.records import Estimate, Preview
from cgsweep.core.space import Fixed, show_value
from cgsweep.report.remarks import describe_folds
from cgsweep.system.formatting import duration, plural, size

if TYPE_CHECKING:
    from cgsweep.experiments.reproduce import Outline


def show_preview(preview: Preview) -> None:
    spec, plan = preview.spec, preview.plan
    output.say(f"{spec.method} on {spec.dataset}, selected by {plan.objective}", "bold")
    sizes = ", ".join(f"{split} {rows:,}" for split, rows in plan.rows.items() if rows)
    output.say(f"Data: {len(plan.classes):,} classes, {len(plan.domains):,} domains; {sizes}")
    backbones = (plan.backbone, *plan.other_backbones)
    name = " or ".join(str(each["name"]).removesuffix(":") for each in backbones)
    output.say(f"Backbone: {name}{', frozen' if plan.frozen else ''}")
    output.say(f"Trials: up to {spec.trials} by {spec.sampler}, then {spec.seeds} fresh seeds")
    if plan.folds:
        output.say(f"Validation: each trial trains in {plural(len(plan.folds), 'fold')}")
        for sentence in describe_folds(plan.folds):
            output.say(f"  {sentence}")
    if cost := preview.estimate:
        output.say(
            f"Cost: about {duration(cost.trial_seconds)} per trial on {cost.device}, "
            f"{_total_cost([cost])}"
        )
        for sentence in cost.basis:
            output.say(f"  {sentence}")
    output.say()
    rows = (
        [
            name,
            f"{each}{f' if {setting_text(dict(each.when))}' if each.when else ''}",
            show_value(preview.first_trial[name]) if name in preview.first_trial else "",
        ]
        for name, each in sorted(plan.space.ordered(), key=lambda x: isinstance(x[1], Fixed))
    )
    output.show(output.table(["parameter", "values", "first trial"], rows))
    output.notes(*plan.notes)


def show_previews(previews: Sequence[Preview], count: int) -> None:
    for preview in previews[:count]:
        show_preview(preview)
        output.say()
    costs = [preview.estimate for preview in previews if preview.estimate]
    # An older service estimates only the first sweep of each method.
    total = f" Together: {_total_cost(costs)}." if len(costs) == len(previews) else ""
    output.say(f"In all: {len(previews):,} sweeps.{total}")


def _total_cost(costs: Sequence[Estimate]) -> str:
    hours = sum(each.gpu_hours or 0 for each in costs)
    gpus = f" ({hours:,.2f} GPU-hours)" if hours else ""
    seconds, disk = sum(each.seconds for each in costs), sum(each.bytes for each in costs)
    return f"{duration(seconds)} in all{gpus}, and {size(disk)} of disk"


def show_outline(outline: "Outline") -> None:
    output.say(outline.title, "bold")
    missing = {each.dataset for each in outline.missing}
    rows = (
        [
            *(each.title, len(each.rows), each.scenarios, f"{each.sweeps:,}", f"{each.runs:,}"),
            "missing" if each.dataset in missing else "found",
        ]
        for each in outline.columns
    )
    output.show(output.table(["column", "rows", "scenarios", "sweeps", "runs", "data"], rows))
    output.say(f"In all: {outline.sweeps:,} sweeps and {outline.runs:,} runs.", "bold")
    output.say("\nDepartures from the paper:", "bold")
    for departure in outline.departures:
        output.say(f"- {departure}")
    for each in outline.missing:
        output.say(f"\n{each.problem}", "yellow")
