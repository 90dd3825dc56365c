"""A report of some sweeps and comparisons, in any format."""

from collections.abc import Callable, Sequence

from cgsweep.core.errors import InputError, unknown
from cgsweep.report import text_formats
from cgsweep.report.judging import judge
from cgsweep.report.lineup import line_up
from cgsweep.report.summary import Report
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
    if format not in FORMATS:
        raise InputError(unknown("format", format, FORMATS))
    lineups = line_up(store, ids)
    report = judge(store, ids, lineups)
    if format in _WRITERS:
        return _WRITERS[format](report)
    from cgsweep.report.html.page import page

    return page(report, lineups, lambda sweep_id: importances(store, sweep_id))
