"""Writes a report in each format, with users' names escaped."""

import csv
import io
import re
from collections.abc import Callable, Sequence

from tabulate import SEPARATING_LINE, tabulate

from cgsweep.core.errors import InputError, unknown
from cgsweep.core.metrics import METRICS, TEST_SPLITS
from cgsweep.report.analysis import build_report
from cgsweep.report.records import Report, ReportColumn
from cgsweep.report.remarks import errors_of, remarks_of
from cgsweep.report.results import load_groups
from cgsweep.report.tables import tables_of
from cgsweep.store.store import Store
from cgsweep.system.formatting import markdown_text, single_line

Importances = Callable[[Store, str], dict[str, dict[str, float]]]
FORMATS = ("table", "markdown", "latex", "csv", "json", "html")
_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After \\ or \item, these would be read as arguments.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "“": "``",
    "”": "''",
    "λ": r"$\lambda$",
    "α": r"$\alpha$",
}


def render(
    store: Store, ids: Sequence[str], format: str, importances: Importances, thumbnails: bool = True
) -> str:
    """Return the report. `importances` gives a sweep's parameter importances, for the HTML page."""
    if format not in FORMATS:
        raise InputError(unknown("format", format, FORMATS))
    groups = load_groups(store, ids)
    report = build_report(store, ids, groups)
    if format == "html":
        # Only the page needs matplotlib, which is slow to import.
        from cgsweep.report.html.page import render_page

        return render_page(
            report, groups, lambda sweep_id: importances(store, sweep_id), thumbnails
        )
    if format == "json":
        return report.model_dump_json(indent=2) + "\n"
    writers = {"table": _as_terminal, "markdown": _as_markdown, "latex": _as_latex, "csv": _as_csv}
    return writers[format](report)


def _lists(report: Report) -> list[tuple[str, Sequence[str]]]:
    lists = (("Cautions", report.flags), ("Departures from the paper", report.departures))
    return [(title, items) for title, items in lists if items]


def _remarks(column: ReportColumn) -> list[tuple[str, Sequence[str]]]:
    return errors_of(column) + remarks_of(column)


def _as_terminal(report: Report) -> str:
    parts = [single_line(report.title)]
    for column in report.columns:
        if len(report.columns) > 1:
            parts.append(f"== {single_line(column.title)} ==")
        parts += (_terminal_list(*each) for each in reversed(_remarks(column)))
        # The scores and the verdict come last, where the terminal stops scrolling.
        for table in reversed(tables_of(column)):
            header, *rows = table.escaped(single_line)
            # Given as a row, the header is not padded, so the usual tables fit in 80 columns.
            cells = [header, SEPARATING_LINE, *rows]
            grid = tabulate(cells, colalign=table.align, disable_numparse=True)
            parts.append(f"{table.title}\n{grid}\n{single_line(table.note)}")
        parts.append(single_line(f"{column.verdict.headline}. {column.verdict.detail}"))
    parts += (_terminal_list(*each) for each in _lists(report))
    return "\n\n".join(parts) + "\n"


def _terminal_list(title: str, items: Sequence[str]) -> str:
    return "\n".join([f"{title}:", *(f"- {single_line(item)}" for item in items)])


def _as_markdown(report: Report) -> str:
    parts, heading = [f"# {markdown_text(report.title)}"], "##"
    for column in report.columns:
        if len(report.columns) > 1:
            parts.append(f"## {markdown_text(column.title)}")
            heading = "###"
        verdict = column.verdict
        parts.append(f"**{markdown_text(verdict.headline)}.** {markdown_text(verdict.detail)}")
        for table in tables_of(column):
            header, *rows = table.escaped(markdown_text, bold="**{}**")
            grid = tabulate(rows, header, "pipe", colalign=table.align, disable_numparse=True)
            parts += [f"{heading} {table.title}", grid, markdown_text(table.note)]
        parts += (_markdown_list(f"{heading} {title}", x) for title, x in _remarks(column))
    parts += (_markdown_list(f"## {title}", items) for title, items in _lists(report))
    return "\n\n".join(parts) + "\n"


def _markdown_list(heading: str, items: Sequence[str]) -> str:
    return "\n".join([f"{heading}\n", *(f"- {markdown_text(item)}" for item in items)])


def _latex(text: str) -> str:
    escaped = single_line(text).translate(str.maketrans(_LATEX))
    return re.sub("-(?=-)", "-{}", escaped)  # Keeps "--seeds" from becoming a dash.


def _as_latex(report: Report) -> str:
    # The booktabs format of tabulate escapes too little, and cannot set a cell in bold.
    lines = [r"% Needs \usepackage{booktabs}."]
    for column in report.columns:
        for index, table in enumerate(tables_of(column)):
            caption = f"{table.title} on {column.title}. {table.note}"
            if index == 0:
                caption += f" {column.verdict.headline}. {column.verdict.detail}"
            cells = table.escaped(_latex, bold=r"\textbf{{{}}}")
            header, *rows = (" & ".join(row) + r" \\" for row in cells)
            align = "".join(side[0] for side in table.align)
            lines += ["", r"\begin{table}[htbp]", r"\centering", rf"\caption{{{_latex(caption)}}}"]
            lines += [rf"\begin{{tabular}}{{{align}}}", r"\toprule", header, r"\midrule"]
            lines += [*rows, r"\bottomrule", r"\end{tabular}", r"\end{table}"]
        lines += (_latex_list(*each) for each in _remarks(column))
    lines += (_latex_list(*each) for each in _lists(report))
    return "\n".join(lines) + "\n"


def _latex_list(title: str, items: Sequence[str]) -> str:
    lines = ["", rf"\paragraph{{{title}}}", r"\begin{itemize}"]
    return "\n".join([*lines, *(rf"\item {_latex(item)}" for item in items), r"\end{itemize}"])


def _as_csv(report: Report) -> str:
    """Write one line for each method of each column, with the scores as fractions."""
    rows = [(column, row) for column in report.columns for row in column.rows]
    wanted = [measure for column in report.columns for measure in column.measures]
    wanted += [f"{split}/{metric}" for split in TEST_SPLITS for metric in METRICS]
    published = dict.fromkeys(name for _, row in rows for name in row.published)
    measures = [name for name in dict.fromkeys(wanted) if any(name in r.scores for _, r in rows)]
    domains = sorted({x for c, r in rows if c.scenario_kind == "domain" for x in r.by_scenario})
    lines = []
    for column, row in rows:
        line: dict[str, object] = {
            "data": column.title,
            "method": row.name,
            "state": row.state,
            "objective": row.objective,
            "judged_by": column.judged,
            "verdict": row.standing,
            "n": next((score.n for score in row.scores.values()), 0),
        }
        for name in measures:
            score = row.scores.get(name)
            line |= {name: score and score.mean, f"{name}_sd": score and score.sd}
        for name in published:
            line[f"{name}_paper"] = row.published[name].mean if name in row.published else None
        for name in ("trials", "seconds", "search_score", "fresh_score", "test_looks"):
            line[name] = row.effort and getattr(row.effort, name)
        for name in ("domain", "label", "accuracy"):
            line[f"weakest_{name}"] = row.weakest and getattr(row.weakest, name)
        line |= {"sweeps": " ".join(row.sweeps), "cautions": " ".join(report.flags)}
        line |= {"outcome": row.outcome, "test_score": row.effort and row.effort.test_score}
        for name in domains:
            line[f"held_out:{name}"] = (score := row.by_scenario.get(name)) and score.mean
        lines.append(line | {"notes": " ".join(column.notes)})
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    writer.writerows(map(_csv_cell, x) for x in (lines[0], *(line.values() for line in lines)))
    return file.getvalue()


def _csv_cell(value: object) -> object:
    if isinstance(value, str):
        text = single_line(value)
        # The quote keeps a spreadsheet from running the text as a formula.
        return f"'{text}" if text.startswith(tuple("=+-@＝＋－＠")) else text
    return round(value, 6) if isinstance(value, float) else value
