"""Renders the HTML report from the templates in `templates/`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from cgsweep.core.space import show_value
from cgsweep.core.version import __version__
from cgsweep.report import formatting, launch_command, tables
from cgsweep.report.grouping import ResultGroup
from cgsweep.report.html import charts, features, heat_map, parameters
from cgsweep.report.html.plotting import Marker
from cgsweep.report.records import Report
from cgsweep.report.sweep_results import SweepResults

# A paper's table has hundreds of sweeps, and each of them has a report of its own.
_MAX_DETAILED_SWEEPS = 14


class _LabelledSweep(NamedTuple):
    label: str
    colour: str
    results: SweepResults


def _printable(value: object) -> object:
    """Spell out control characters, which autoescaping leaves alone."""
    is_plain_text = isinstance(value, str) and not isinstance(value, Markup)
    return formatting.printable(str(value)) if is_plain_text else value


_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    finalize=_printable,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.tests["bold"] = lambda cell: isinstance(cell, tables.Bold)
_TEMPLATES.globals.update(
    charts=charts,
    features=features,
    fmt=formatting,
    heat_map=heat_map,
    launch_command=launch_command,
    parameters=parameters,
    tables=tables,
    Marker=Marker,
    show_value=show_value,
    version=__version__,
)


def render_page(
    report: Report, groups: Sequence[ResultGroup], importances: Callable[[str], Mapping[str, float]]
) -> str:
    """Return the report as one HTML file that has no script and loads nothing."""
    sweeps = list(_labelled_sweeps(groups))
    records = [each.results.sweep for each in sweeps]
    detailed = sweeps[:_MAX_DETAILED_SWEEPS]
    tested = [each for each in detailed if each.results.metrics]
    return _TEMPLATES.get_template("page.html").render(
        report=report,
        groups=groups,
        backbones=dict.fromkeys(x.results.backbone for x in sweeps if x.results.backbone != "none"),
        date=max(sweep.finished_at or sweep.created_at for sweep in records).date(),
        sweeps=sweeps,
        detailed=detailed,
        small_maps=[each for each in tested if not heat_map.is_large(each.results.plan)],
        large_maps=[each for each in tested if heat_map.is_large(each.results.plan)],
        sampled=[each for each in tested if len(each.results.geometry.get("labels", ())) >= 3],
        importances=importances,
    )


def _labelled_sweeps(groups: Sequence[ResultGroup]) -> Iterator[_LabelledSweep]:
    """Yield the sweeps scenario by scenario, so that those to be compared are side by side."""
    for group in groups:
        title = group.title if len(groups) > 1 else ""
        for scenario in dict.fromkeys(name for each in group.methods for name in each.scenarios):
            for index, method in enumerate(group.methods):
                if results := method.scenarios.get(scenario):
                    label = ", ".join(filter(None, [method.name, title, scenario]))
                    yield _LabelledSweep(label, Marker.of_method(index).colour, results)
