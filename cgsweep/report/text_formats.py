"""A report for a terminal, or as Markdown, LaTeX or CSV. Users' names stay text in each."""

import csv
import io
import re
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from cgsweep.core.metrics import METRICS, TEST_SPLITS
from cgsweep.report.summary import Column, Report
from cgsweep.report.tables import Table, held_out_table, pairs_table, scores_table, search_table
from cgsweep.system.markdown import markdown_text

# With the marks that reorder the text around them.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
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


def visible(text: str) -> str:
    """One line, with control characters spelled out."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], " ".join(text.split()))


def _tables(column: Column) -> list[Table]:
    found = [pairs_table(column), search_table(column), held_out_table(column)]
    return [scores_table(column), *filter(None, found)]


def _lists(report: Report) -> Iterator[tuple[str, Sequence[str]]]:
    both = (("Cautions", report.flags), ("Departures from the paper", report.departures))
    return ((title, items) for title, items in both if items)


def as_terminal(report: Report) -> str:
    parts = [visible(report.title)]
    for column in report.columns:
        if len(report.columns) > 1:
            parts.append(f"== {visible(column.title)} ==")
        # The verdict comes last, where a terminal stops scrolling.
        scores, *others = _tables(column)
        parts += [_aligned(table) for table in (*reversed(others), scores)]
        parts.append(visible(f"{column.verdict.headline}. {column.verdict.detail}"))
    for title, items in _lists(report):
        parts.append("\n".join([f"{title}:", *(f"- {visible(item)}" for item in items)]))
    return "\n\n".join(parts) + "\n"


def _aligned(table: Table) -> str:
    rows = [[visible(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(cell_len, cells)) for cells in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])

    def padded(cell: str, width: int, side: str) -> str:
        space = " " * (width - cell_len(cell))
        return cell + space if side == "l" else space + cell

    lines = ("  ".join(map(padded, row, widths, table.align)).rstrip() for row in rows)
    return "\n".join([table.title, *lines, visible(table.note)])


def as_markdown(report: Report) -> str:
    def text(plain: str) -> str:
        return markdown_text(visible(plain))

    parts, depth = [f"# {text(report.title)}"], "##"
    for column in report.columns:
        if len(report.columns) > 1:
            parts.append(f"## {text(column.title)}")
            depth = "###"
        parts.append(f"**{text(column.verdict.headline)}.** {text(column.verdict.detail)}")
        for table in _tables(column):
            rows = [
                [f"**{text(x)}**" if (i, j) in table.strong else text(x) for j, x in enumerate(row)]
                for i, row in enumerate((table.header, *table.rows), -1)
            ]
            rows.insert(1, ["---" if side == "l" else "--:" for side in table.align])
            lines = "\n".join(f"| {' | '.join(row)} |" for row in rows)
            parts += [f"{depth} {table.title}", lines, text(table.note)]
    for title, items in _lists(report):
        parts += [f"## {title}", "\n".join(f"- {text(item)}" for item in items)]
    return "\n\n".join(parts) + "\n"


def as_latex(report: Report) -> str:
    def text(plain: str) -> str:
        escaped = "".join(_LATEX.get(letter, letter) for letter in visible(plain))
        return re.sub("-(?=-)", "-{}", escaped)

    lines = [r"% Needs \usepackage{booktabs}."]
    for column in report.columns:
        for place, table in enumerate(_tables(column)):
            verdict = f" {column.verdict.headline}. {column.verdict.detail}" * (place == 0)
            header, *rows = (
                " & ".join(
                    rf"\textbf{{{text(cell)}}}" if (i, j) in table.strong else text(cell)
                    for j, cell in enumerate(row)
                )
                + r" \\"
                for i, row in enumerate((table.header, *table.rows), -1)
            )
            caption = text(f"{table.title} on {column.title}. {table.note}{verdict}")
            lines += ["", r"\begin{table}[htbp]", r"\centering", rf"\caption{{{caption}}}"]
            lines += [rf"\begin{{tabular}}{{{table.align}}}", r"\toprule", header, r"\midrule"]
            lines += [*rows, r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    for title, items in _lists(report):
        lines += ["", rf"\paragraph{{{title}}}", r"\begin{itemize}"]
        lines += [*(rf"\item {text(item)}" for item in items), r"\end{itemize}"]
    return "\n".join(lines) + "\n"


def as_csv(report: Report) -> str:
    """One line a method and column, in fractions."""
    every = [(column, row) for column in report.columns for row in column.rows]
    wanted = [measure for column in report.columns for measure in column.measures]
    wanted += [f"{split}/{metric}" for split in TEST_SPLITS for metric in METRICS]
    published = dict.fromkeys(name for _, row in every for name in row.published)
    measures = [name for name in dict.fromkeys(wanted) if any(name in r.scores for _, r in every)]
    lines = []
    for column, row in every:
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
    written = io.StringIO()
    writer = csv.writer(written, lineterminator="\n")
    writer.writerows([lines[0], *(map(_csv_cell, line.values()) for line in lines)])
    return written.getvalue()


def _csv_cell(value: object) -> object:
    if isinstance(value, str):
        text = visible(value)
        # A spreadsheet would run it as a formula.
        return f"'{text}" if text.startswith(tuple("=+-@＝＋－＠")) else text
    return round(value, 6) if isinstance(value, float) else value
