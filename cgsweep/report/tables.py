"""Builds a report's tables as plain text. Each output format escapes and lays them out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cgsweep.report.records import EQUIVALENCE_MARGIN, LEVEL, Pair, ReportColumn, SearchSummary
from cgsweep.report.verdicts import describe_noise, span
from cgsweep.system import formatting as fmt

_MAX_PAIRS = 6
_MAX_HELD_OUT = 16
_SCENARIOS = {"group": "dropped group", "domain": "held-out domain", "draw": "draw"}


class Bold(str):
    """The text of a cell that is set in bold."""


@dataclass
class ReportTable:
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str
    ends_in_text: bool = True
    """Whether the last column holds words. Those before it hold numbers, but for the first."""
    text_columns: int = 1
    """How many columns of words it starts with."""

    def __post_init__(self) -> None:
        if self.ends_in_text and not any(row[-1] for row in self.rows):
            self.header, self.rows = self.header[:-1], [row[:-1] for row in self.rows]
            self.ends_in_text = False

    @property
    def align(self) -> list[str]:
        words, last = ["left"] * self.text_columns, "left" if self.ends_in_text else "right"
        return [*words, *["right"] * (len(self.header) - len(words) - 1), last]

    def escaped(self, escape: Callable[[str], str], bold: str = "{}") -> list[list[str]]:
        """Return the header and the rows, escaped. `bold` is the format string of a bold cell."""
        return [
            [bold.format(escape(cell)) if isinstance(cell, Bold) else escape(cell) for cell in row]
            for row in (self.header, *self.rows)
        ]


def tables_of(column: ReportColumn, with_held_out: bool = True) -> list[ReportTable]:
    """Return the column's tables that have rows, starting with its scores."""
    tables = [_scores_table(column), _search_table(column)]
    if column.judged:
        tables.insert(1, _pairs_table(column, column.judged))
        if column.scenario_kind == "domain":
            tables.insert(0, _domains_table(column, column.judged))
        elif with_held_out:
            tables.append(_held_out_table(column, column.judged))
    return [table for table in tables if table.rows]


def _heading(metric: str) -> str:
    label = fmt.metric_label(metric)
    return label[0].upper() + label[1:]  # `str.capitalize` would spoil "OOD" and "F1".


def _scores_table(column: ReportColumn) -> ReportTable:
    has_paper = any(row.published for row in column.rows)
    header, labels = ["Method"], list(map(_heading, column.measures))
    # Four whole labels are too wide for a terminal.
    short = len(labels) > 3 and all(label.endswith(" accuracy") for label in labels)
    for label in (x.removesuffix(" accuracy") for x in labels) if short else labels:
        header += [label, "Paper"] if has_paper else [label]
    rows = []
    for row in column.rows:
        cells = [row.name]
        for measure in column.measures:
            score, paper = row.scores.get(measure), row.published.get(measure)
            text = fmt.plus_minus(score.mean, score.sd) if score else ""
            leads = measure == column.judged and row.name in column.verdict.leaders
            cells.append(Bold(text) if leads else text)
            if has_paper:
                cells.append(fmt.plus_minus(paper.mean, paper.standard_error) if paper else "")
        seeds = next((str(score.n) for score in row.scores.values()), "")
        rows.append([*cells, seeds, row.outcome or ("" if row.scores else row.state)])
    note = "Accuracy in percent" if short else "In percent"
    note += ": the mean ± sd of the winning setting over n fresh seeds"
    if column.scenario_kind:
        note += f", each averaged over {column.scenarios} {_SCENARIOS[column.scenario_kind]}s"
    note += f". Selected by {fmt.join_names(dict.fromkeys(row.objective for row in column.rows))}."
    if any(row.effort and not row.effort.fresh_seeds for row in column.rows):
        note += " A method without fresh seeds shows the scores of its selected model."
    return ReportTable("Scores", [*header, "n", "Verdict"], rows, note)


def _domains_table(column: ReportColumn, metric: str) -> ReportTable:
    domains = sorted({name for row in column.rows for name in row.by_scenario})
    rows = []
    for row in column.rows:
        scores = [*map(row.by_scenario.get, domains), row.scores.get(metric)]
        *cells, mean = (fmt.plus_minus(each.mean, each.sd) if each else "" for each in scores)
        rows.append([row.name, *cells, Bold(mean) if row.name in column.verdict.leaders else mean])
    note = f"{_heading(metric)} in percent with each domain held out: the mean ± sd over seeds."
    header = ["Method", *domains, "Mean"]
    return ReportTable("Held-out domains", header, rows, note, ends_in_text=False)


def shown_pairs(column: ReportColumn) -> Sequence[Pair]:
    """Return all pairs if there are few, and otherwise only the leader's."""
    if len(column.pairs) <= _MAX_PAIRS:
        return column.pairs
    return [pair for pair in column.pairs if pair.first == column.verdict.leaders[0]]


def _pairs_table(column: ReportColumn, metric: str) -> ReportTable:
    rows = [
        [
            f"{pair.first} − {pair.second}",
            fmt.points(pair.difference),
            span(pair.interval),
            pair.outcome,
        ]
        for pair in shown_pairs(column)
    ]
    note = (
        f"Each interval is for its pair alone, and covers {describe_noise(column.noise)}. "
        f"Equivalent means within {100 * EQUIVALENCE_MARGIN:g} points."
    )
    if column.scenario_kind != "draw":
        note += " The search ran once, so its luck is not covered."
    header = ["Pair", "Points", f"{1 - LEVEL:.0%} interval", "Verdict"]
    return ReportTable(f"Differences in {fmt.metric_label(metric)}", header, rows, note)


def _search_table(column: ReportColumn) -> ReportTable:
    rows = [
        [
            row.name,
            f"{search.trials:,}",
            fmt.duration(search.seconds),
            "" if search.cold_seconds is None else fmt.duration(search.cold_seconds),
            fmt.percent(search.search_score),
            fmt.percent(search.test_score),
            fmt.points(
                None if search.test_score is None else search.test_score - search.search_score
            ),
            _blend_gains(search),
        ]
        for row in column.rows
        if (search := row.effort)
    ]
    header = ["Method", "Trials", "Spent", "Cold"]
    header += ["Validation", "Test", "Test − validation", "Blends"]
    note = (
        "Spent is the time that training held workers, summed over them. Methods share the cache, "
        "so compare them by Cold, which is the same with an empty cache. Validation is the winning "
        "trial's objective, and Test is the same metric on test rows."
    )
    if any(model.folds for row in column.rows for model in row.models):
        note += " With folds, Validation is their mean."
    if any(row.effort and row.effort.blends for row in column.rows):
        note += " A blend named here is the registered model, with its gain on validation."
    if column.judged:
        selections = fmt.plural(column.test_looks, "selection")
        note += f" This workspace has scored {selections} on this test set."
    if column.test_rows_shown:
        note += f" It has shown the test rows of {column.test_rows_shown:,}."
    return ReportTable("Search", header, rows, note)


def _blend_gains(search: SearchSummary) -> str:
    used = [kind for kind in search.blends if kind in search.models]
    gains = (f"{fmt.BLEND_LABELS[kind]} {fmt.points(search.blends[kind])}" for kind in used)
    return ", ".join(gains) or ("no gain" if search.blends else "")


def _held_out_table(column: ReportColumn, metric: str) -> ReportTable:
    names = [row.name for row in column.rows if any(row.name in x.scores for x in column.held_out)]
    rows = [
        [each.name, *(fmt.percent(each.scores.get(name)) for name in names)]
        for each in column.held_out[:_MAX_HELD_OUT]
    ]
    first, label = "Domain:class", "Test accuracy"
    if column.scenario_kind:
        first, label = _SCENARIOS[column.scenario_kind].capitalize(), _heading(metric)
    note = f"{label}, hardest first."
    if len(rows) < len(column.held_out):
        note = f"{label}, for the hardest {len(rows)} of {len(column.held_out):,}."
    return ReportTable("Held-out cells", [first, *names], rows, note, ends_in_text=False)
