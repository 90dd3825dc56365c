"""A column's tables and their notes as plain text, for each format to escape and lay out."""

from collections.abc import Sequence
from dataclasses import dataclass

from cgsweep.report import words
from cgsweep.report.summary import LEVEL, Column, Effort, Pair, Row

BLENDS = {"wise": "WiSE-FT", "soup": "weight average"}
_MOST_PAIRS = 6
_MOST_HELD_OUT = 16


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str
    """l or r for each column."""
    note: str = ""
    strong: frozenset[tuple[int, int]] = frozenset()
    """The rows and columns of the cells to set in bold."""


def scores_table(column: Column) -> Table:
    published = any(row.published for row in column.rows)
    header, strong = ["Method"], set()
    for measure in column.measures:
        if measure == column.judged:
            leading = (i for i, row in enumerate(column.rows) if row.name in column.verdict.leaders)
            strong = {(place, len(header)) for place in leading}
        header += [words.capital(words.metric_words(measure)), *["Paper"] * published]

    def cells(row: Row) -> list[str]:
        found = [row.name]
        for measure in column.measures:
            found.append(words.spread(row.scores.get(measure)))
            if published:
                figure = row.published.get(measure)
                found.append(words.plus_minus(figure.mean, figure.standard_error) if figure else "")
        seeds = next((str(score.n) for score in row.scores.values()), "")
        return [*found, seeds, row.standing or ("" if row.scores else row.state)]

    rows, header = [cells(row) for row in column.rows], [*header, "n", "Verdict"]
    align = "l" + "r" * (len(header) - 2) + "l"
    if not any(row[-1] for row in rows):
        rows, header, align = [row[:-1] for row in rows], header[:-1], align[:-1]
    objectives = words.listed(dict.fromkeys(row.objective for row in column.rows))
    note = "In percent: the mean ± sd of the winning setting over n fresh seeds"
    if column.scenarios > 1:
        note += f", each averaged over {column.scenarios} dropped groups"
    note += f". Selected by {objectives}."
    if any(row.effort and row.effort.fresh_score is None for row in column.rows):
        note += " With no fresh seed, a row has the selected model's own scores."
    return Table("Scores", header, rows, align, note, frozenset(strong))


def shown_pairs(column: Column) -> Sequence[Pair]:
    """All of a few, or else the leader's."""
    if len(column.pairs) <= _MOST_PAIRS:
        return column.pairs
    return [pair for pair in column.pairs if pair.first == column.verdict.leaders[0]]


def pairs_table(column: Column) -> Table | None:
    if not column.pairs or column.judged is None:
        return None
    rows = [
        [
            f"{pair.first} − {pair.second}",
            words.points(pair.difference),
            f"{words.points(pair.low)} to {words.points(pair.high)}",
            "differ" if pair.different else "tie",
        ]
        for pair in shown_pairs(column)
    ]
    note = f"The intervals count the variation between seeds and between test {column.unit}"
    if len(column.pairs) > 1:
        note += f", and are corrected for {len(column.pairs):,} comparisons"
    title = f"Differences in {words.metric_words(column.judged)}"
    header = ["Pair", "Points", f"{1 - LEVEL:.0%} interval", "Verdict"]
    return Table(title, header, rows, "lrrl", f"{note}.")


def search_table(column: Column) -> Table | None:
    rows = [
        [
            row.name,
            f"{effort.trials:,}",
            words.duration(effort.seconds),
            words.percent(effort.search_score),
            words.percent(effort.fresh_score),
            words.points(None if effort.fall is None else -effort.fall),
            _blends(effort),
        ]
        for row in column.rows
        if (effort := row.effort)
    ]
    if not rows:
        return None
    header = ["Method", "Trials", "Compute", "Search score", "Fresh seeds", "Change", "Blends"]
    note = (
        "The best of many trials is partly lucky: Change is how its validation score moved on "
        "fresh seeds."
    )
    if not any(row[-1] for row in rows):
        rows, header = [row[:-1] for row in rows], header[:-1]
    else:
        note += " A blend that helps is the registered model, and is not in the scores above."
    if column.judged:
        note += (
            f" This workspace has scored {words.counted(column.test_looks, 'selection')} on this "
            "test set."
        )
    return Table("Search", header, rows, "lrrrrrl"[: len(header)], note)


def _blends(effort: Effort) -> str:
    helped = [kind for kind in effort.blends if kind in effort.models]
    gains = (f"{BLENDS[kind]} {words.points(effort.blends[kind])}" for kind in helped)
    return ", ".join(gains) or "no gain" * bool(effort.blends)


def held_out_table(column: Column) -> Table | None:
    if not column.held_out or column.judged is None:
        return None
    names = [row.name for row in column.rows if any(row.name in x.scores for x in column.held_out)]
    rows = [
        [each.name, *(words.percent(each.scores.get(name)) for name in names)]
        for each in column.held_out[:_MOST_HELD_OUT]
    ]
    dropped = column.scenarios > 1
    what = words.capital(words.metric_words(column.judged)) if dropped else "Test accuracy"
    order = "hardest first"
    if len(rows) < len(column.held_out):
        order = f"for the hardest {len(rows)} of {len(column.held_out):,}"
    header = ["Dropped group" if dropped else "Domain:class", *names]
    return Table("Held-out cells", header, rows, "l" + "r" * len(names), f"{what}, {order}.")
