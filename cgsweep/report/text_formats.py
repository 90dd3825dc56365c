"""Writes a report for a terminal, or as Markdown, LaTeX or CSV, with users' names escaped."""

import csv
import io
import re
from collections.abc import Sequence

from tabulate import SEPARATING_LINE, tabulate

from cgsweep.core.metrics import METRICS, TEST_SPLITS
from cgsweep.report import tables
from cgsweep.report.formatting import single_line
from cgsweep.report.records import Report, ReportColumn
from cgsweep.system.markdown import markdown_table, markdown_text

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
    "λ": r"$\lambda$",
    "α": r"$\alpha$",
}


def _tables(column: ReportColumn) -> list[tables.ReportTable]:
    builders = (tables.scores_table, tables.pairs_table, tables.search_table, tables.held_out_table)
    return [table for build in builders if (table := build(column))]


def _lists(report: Report) -> list[tuple[str, Sequence[str]]]:
    lists = (("Cautions", report.flags), ("Departures from the paper", report.departures))
    return [(title, items) for title, items in lists if items]


def as_terminal(report: Report) -> str:
    parts = [single_line(report.title)]
    for column in report.columns:
        if len(report.columns) > 1:
            parts.append(f"== {single_line(column.title)} ==")
        # The scores and the verdict come last, where the terminal stops scrolling.
        for table in reversed(_tables(column)):
            header, *rows = table.escaped(single_line)
            # Given as a row, the header is not padded, so the usual tables fit in 80 columns.
            cells = [header, SEPARATING_LINE, *rows]
            grid = tabulate(cells, colalign=table.align, disable_numparse=True)
            parts.append(f"{table.title}\n{grid}\n{single_line(table.note)}")
        parts.append(single_line(f"{column.verdict.headline}. {column.verdict.detail}"))
    for title, items in _lists(report):
        parts.append("\n".join([f"{title}:", *(f"- {single_line(item)}" for item in items)]))
    return "\n\n".join(parts) + "\n"


def _markdown(text: str) -> str:
    return markdown_text(single_line(text))


def as_markdown(report: Report) -> str:
    parts, heading = [f"# {_markdown(report.title)}"], "##"
    for column in report.columns:
        if len(report.columns) > 1:
            parts.append(f"## {_markdown(column.title)}")
            heading = "###"
        verdict = column.verdict
        parts.append(f"**{_markdown(verdict.headline)}.** {_markdown(verdict.detail)}")
        for table in _tables(column):
            header, *rows = table.escaped(_markdown, bold="**{}**")
            grid = markdown_table(header, rows, table.align)
            parts += [f"{heading} {table.title}", grid, _markdown(table.note)]
    for title, items in _lists(report):
        parts += [f"## {title}", "\n".join(f"- {_markdown(item)}" for item in items)]
    return "\n\n".join(parts) + "\n"


def _latex(text: str) -> str:
    escaped = single_line(text).translate(str.maketrans(_LATEX))
    return re.sub("-(?=-)", "-{}", escaped)  # Keeps "--seeds" from becoming a dash.


def as_latex(report: Report) -> str:
    # The booktabs format of tabulate escapes too little, and cannot set a cell in bold.
    lines = [r"% Needs \usepackage{booktabs}."]
    for column in report.columns:
        for index, table in enumerate(_tables(column)):
            caption = f"{table.title} on {column.title}. {table.note}"
            if index == 0:
                caption += f" {column.verdict.headline}. {column.verdict.detail}"
            cells = table.escaped(_latex, bold=r"\textbf{{{}}}")
            header, *rows = (" & ".join(row) + r" \\" for row in cells)
            align = "".join(side[0] for side in table.align)
            lines += ["", r"\begin{table}[htbp]", r"\centering", rf"\caption{{{_latex(caption)}}}"]
            lines += [rf"\begin{{tabular}}{{{align}}}", r"\toprule", header, r"\midrule"]
            lines += [*rows, r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    for title, items in _lists(report):
        lines += ["", rf"\paragraph{{{title}}}", r"\begin{itemize}"]
        lines += [*(rf"\item {_latex(item)}" for item in items), r"\end{itemize}"]
    return "\n".join(lines) + "\n"


def as_csv(report: Report) -> str:
    """Write one line for each method of each column, with the scores as fractions."""
    rows = [(column, row) for column in report.columns for row in column.rows]
    wanted = [measure for column in report.columns for measure in column.measures]
    wanted += [f"{split}/{metric}" for split in TEST_SPLITS for metric in METRICS]
    published = dict.fromkeys(name for _, row in rows for name in row.published)
    measures = [name for name in dict.fromkeys(wanted) if any(name in r.scores for _, r in rows)]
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
        lines.append(line | {"sweeps": " ".join(row.sweeps), "cautions": " ".join(report.flags)})
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    writer.writerows([lines[0], *(map(_csv_cell, line.values()) for line in lines)])
    return file.getvalue()


def _csv_cell(value: object) -> object:
    if isinstance(value, str):
        text = single_line(value)
        # The quote keeps a spreadsheet from running the text as a formula.
        return f"'{text}" if text.startswith(tuple("=+-@＝＋－＠")) else text
    return round(value, 6) if isinstance(value, float) else value
