"""The page: verdicts first, then what lies behind them, then how to repeat them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cgsweep.core.version import __version__
from cgsweep.report import repeating, tables, words
from cgsweep.report.evidence import Evidence
from cgsweep.report.html import charts, markup
from cgsweep.report.html.features import features, features_note
from cgsweep.report.html.heat_map import PANEL_ROWS, heat_key, heat_map, shades_css
from cgsweep.report.html.markup import figure, folded, group, note, section, text
from cgsweep.report.html.search import search
from cgsweep.report.html.svg import Mark
from cgsweep.report.lineup import Lineup
from cgsweep.report.summary import Column, Report

_MOST_DETAILED = 14
"""A paper's table has hundreds of sweeps. Each has a report of its own."""
_MOST_OPEN = 4


@dataclass(frozen=True)
class _Shown:
    name: str
    mark: Mark
    evidence: Evidence


def page(
    report: Report, lineups: Sequence[Lineup], importances: Callable[[str], Mapping[str, float]]
) -> str:
    several = len(lineups) > 1
    shown = [
        _Shown(
            ", ".join(filter(None, [entry.name, lineup.title * several, scenario])),
            Mark.nth(place),
            entry.scenarios[scenario],
        )
        for lineup in lineups
        for scenario in dict.fromkeys(name for entry in lineup.entries for name in entry.scenarios)
        for place, entry in enumerate(lineup.entries)
        if scenario in entry.scenarios
    ]
    detailed = shown[:_MOST_DETAILED]
    body = [
        f"<header><h1>{text(report.title)}</h1>{note(_byline(report, lineups))}</header>",
        group("warning", ["<b>Cautions</b>", markup.bullets(report.flags)] if report.flags else []),
        *(_column(*each, several) for each in zip(report.columns, lineups, strict=True)),
    ]
    if report.departures:
        body.append(section("Departures from the paper", markup.bullets(report.departures)))
    if len(detailed) < len(shown):
        rest = (
            f"The plots below are of the first {len(detailed)} of {len(shown):,} sweeps. For any "
            "other, run cgsweep report with its id."
        )
        body.append(note(rest, "warning"))
    tested = [each for each in detailed if each.evidence.runs]
    drawn = [features(each.evidence, each.name) for each in tested]
    body += [
        section("Accuracy by class and domain", *_heat_maps(tested)),
        section("Feature geometry", features_note() * any(drawn), group("features", drawn)),
        section("Parameters", *_searches(detailed, importances)),
        section("Repeat this", *(_provenance(each, len(shown)) for each in shown)),
        f"<footer>Made by cgsweep {__version__}.</footer>",
    ]
    style = (Path(__file__).parent / "style.css").read_text("utf-8") + shades_css()
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{text(report.title)}</title><style>{style}</style></head>\n<body><main>\n"
        + "\n".join(filter(None, body))
        + "\n</main></body></html>\n"
    )


def _byline(report: Report, lineups: Sequence[Lineup]) -> str:
    sweeps = [each for lineup in lineups for each in lineup.sweeps]
    parts = [words.listed(report.ids), words.listed(dict.fromkeys(x.backbone for x in sweeps))]
    if len(lineups) == 1:
        plan = sweeps[0].plan
        parts.append(
            f"{len(plan.classes):,} classes × {words.counted(len(plan.domains), 'domain')}"
        )
    latest = max(each.sweep.finished_at or each.sweep.created_at for each in sweeps)
    return " · ".join(part for part in (*parts, f"{latest:%Y-%m-%d}") if part != "none")


def _column(column: Column, lineup: Lineup, titled: bool) -> str:
    verdict = column.verdict
    keys = [Mark.nth(place).key() for place in range(len(column.rows))]
    plots = [
        charts.differences(column),
        charts.id_against_ood(column),
        charts.best_against_compute(lineup),
    ]
    more = [tables.pairs_table(column), tables.search_table(column)]
    # A small heat map says the same as the table of held-out cells.
    if titled or column.scenarios > 1 or _is_large(lineup.sweeps[0]):
        more.append(tables.held_out_table(column))
    behind = group("charts", plots) + group("tables", map(markup.table, more))
    inside = (
        f'<div class="verdict {verdict.kind}"><b>{text(verdict.headline)}</b>'
        f"<p>{text(verdict.detail)}</p></div>"
        + markup.table(tables.scores_table(column), keys)
        + (folded("Intervals, plots and search", behind) if titled and behind else behind)
    )
    return section(column.title, inside) if titled else f"<section>{inside}</section>"


def _is_large(evidence: Evidence) -> bool:
    return len(evidence.plan.classes) > PANEL_ROWS or len(evidence.plan.domains) > 12


def _heat_maps(tested: Sequence[_Shown]) -> list[str]:
    if not tested:
        return []
    small = (figure(x.name, heat_map(x.evidence)) for x in tested if not _is_large(x.evidence))
    large = [each for each in tested if _is_large(each.evidence)]
    return [
        note("Test accuracy in percent, as the mean over the fresh seeds."),
        heat_key(),
        group("maps", small),
        *(folded(each.name, heat_map(each.evidence), each is large[0]) for each in large),
    ]


def _searches(
    detailed: Sequence[_Shown], importances: Callable[[str], Mapping[str, float]]
) -> list[str]:
    parts = [
        folded(
            each.name,
            search(each.evidence, each.mark.colour, importances(each.evidence.id)),
            len(detailed) <= _MOST_OPEN,
        )
        for each in detailed
    ]
    if any(len(each.evidence.searched) > 1 for each in detailed):
        key = (
            "Importance is Optuna's estimate, and is rough with few trials. A slice shows each "
            "trial's objective against one parameter: the diamond won; hollow marks were pruned."
        )
        parts.insert(0, note(key))
    return parts


def _provenance(shown: _Shown, among: int) -> str:
    sweep, plan = shown.evidence.sweep, shown.evidence.plan
    command = repeating.command(sweep)
    record = [
        ("Sweep", f"{sweep.id}, {sweep.state}"),
        ("Rows", ", ".join(f"{split} {rows:,}" for split, rows in plan.rows.items() if rows)),
        ("Space", "; ".join(f"{name}: {each}" for name, each in plan.space.ordered()) or "empty"),
        ("Versions", ", ".join(f"{name} {version}" for name, version in plan.versions.items())),
        ("Fingerprint", plan.fingerprint),
        *((words.capital(name.replace("_", " ")), x) for name, x in plan.digests.items()),
        *(("Note", each) for each in dict.fromkeys([*plan.notes, *sweep.notes])),
    ]
    spec = markup.code(f"# sweep.yaml\n{repeating.spec_file(sweep)}")
    rest = spec + markup.facts(record)
    if among > _MOST_OPEN:
        return folded(shown.name, markup.code(command) + rest)
    title = f"Spec, versions and digests of {shown.name}"
    return markup.code(command) + folded(title, rest, among == 1)
