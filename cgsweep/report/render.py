"""Renders the report of some sweeps and comparisons in the requested format."""

from collections.abc import Callable, Sequence

from cgsweep.core.errors import InputError, unknown
from cgsweep.report import text_formats
from cgsweep.report.analysis import build_report
from cgsweep.report.grouping import load_groups
from cgsweep.report.records import Report
from cgsweep.store.store import Store

Importances = Callable[[Store, str], dict[str, float]]

_WRITERS: dict[str, Callable[[Report], str]] = {
    "table": text_formats.as_terminal,
    "markdown": text_formats.as_markdown,
    "latex": text_formats.as_latex,
    "csv": text_formats.as_csv,
    "json": lambda report: report.model_dump_json(indent=2) + "\n",
}
FORMATS = (*_WRITERS, "html")


def render(store: Store, ids: Sequence[str], format: str, importances: Importances) -> str:
    """Return the report. `importances` gives a sweep's parameter importances, for the HTML page."""
    if format not in FORMATS:
        raise InputError(unknown("format", format, FORMATS))
    groups = load_groups(store, ids)
    report = build_report(store, ids, groups)
    if format in _WRITERS:
        return _WRITERS[format](report)
    # Only the page needs matplotlib, which is slow to import.
    from cgsweep.report.html.page import render_page

    return render_page(report, groups, lambda sweep_id: importances(store, sweep_id))
