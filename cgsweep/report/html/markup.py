"""Pieces of HTML. A parameter named `html` is markup; all other text is escaped here."""

from collections.abc import Iterable, Sequence
from html import escape

from cgsweep.report.tables import Table
from cgsweep.report.text_formats import visible


def text(plain: str) -> str:
    return escape(visible(plain))


def note(plain: str, kind: str = "note") -> str:
    return f'<p class="{kind}">{text(plain)}</p>'


def bullets(items: Iterable[str]) -> str:
    return f"<ul>{''.join(f'<li>{text(item)}</li>' for item in items)}</ul>"


def code(plain: str) -> str:
    return f"<pre>{escape(plain.rstrip())}</pre>"


def figure(title: str, html: str, caption: str = "", kind: str = "") -> str:
    below = note(caption) if caption else ""
    return f'<figure class="{kind}"><figcaption>{text(title)}</figcaption>{html}{below}</figure>'


def group(kind: str, html: Iterable[str]) -> str:
    inside = "".join(html)
    return f'<div class="{kind}">{inside}</div>' if inside else ""


def section(title: str, *html: str) -> str:
    return f"<section><h2>{text(title)}</h2>{''.join(html)}</section>" if any(html) else ""


def folded(summary: str, html: str, opened: bool = False) -> str:
    return f"<details{' open' * opened}><summary>{text(summary)}</summary>{html}</details>"


def facts(pairs: Iterable[tuple[str, str]]) -> str:
    inside = "".join(f"<dt>{text(name)}</dt><dd>{text(value)}</dd>" for name, value in pairs)
    return f"<dl>{inside}</dl>"


def table(shown: Table | None, keys_html: Sequence[str] = ()) -> str:
    """`keys_html` go before the rows' names."""
    if shown is None:
        return ""
    sides = zip(shown.header, shown.align, strict=True)
    head = "".join(f'<th scope="col" class="{side}">{text(name)}</th>' for name, side in sides)
    body = []
    for i, (name, *cells) in enumerate(shown.rows):
        body.append(f'<tr><th scope="row">{keys_html[i] if keys_html else ""}{text(name)}</th>')
        for j, cell in enumerate(cells, 1):
            inside = f"<strong>{text(cell)}</strong>" if (i, j) in shown.strong else text(cell)
            body.append(f'<td class="{shown.align[j]}">{inside}</td>')
        body.append("</tr>")
    grid = (
        f'<table class="data"><thead><tr>{head}</tr></thead><tbody>{"".join(body)}</tbody></table>'
    )
    return figure(shown.title, group("scroll", [grid]), shown.note)
