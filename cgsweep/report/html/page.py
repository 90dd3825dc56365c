"""Renders the HTML report from the templates in `templates/`."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.colors import LinearSegmentedColormap, to_hex

from cgsweep.core.space import show_value
from cgsweep.core.version import __version__
from cgsweep.report import launch_command, tables
from cgsweep.report.errors import sentences
from cgsweep.report.errors.records import ErrorAnalysis
from cgsweep.report.errors.stored import shows_inputs
from cgsweep.report.html import charts, features, mistakes, parameters
from cgsweep.report.html.plotting import Marker, plot_style
from cgsweep.report.html.trade_off import trade_off_chart
from cgsweep.report.records import Report
from cgsweep.report.remarks import errors_of, remarks_of
from cgsweep.report.results import ResultGroup, SweepResults
from cgsweep.system import formatting

# A paper's table has hundreds of sweeps, and each of them has a report of its own.
_MAX_DETAILED_SWEEPS = 14
_PANEL_ROWS, _MAX_DOMAINS, _MAX_CELLS = 30, 40, 4000
# From red to blue, which colour-blind readers can tell apart, with a shade for every five points.
_COLOURS = ("#b2182b", "#ef8a62", "#faf0e4", "#92c5de", "#2166ac")
_SHADES = [to_hex(rgb) for rgb in LinearSegmentedColormap.from_list("", _COLOURS, 21)(range(21))]


class _LabelledSweep(NamedTuple):
    label: str
    colour: str
    results: SweepResults


class HeatMap:
    """The cells of a table of accuracy by class and domain. Each array is domains × classes."""

    def __init__(self, results: SweepResults):
        cells, sample = results.cells, results.geometry
        self.rows, self.accuracy, self.held_out = cells.rows, cells.accuracy, cells.held_out
        self.from_validation = np.zeros(cells.rows.shape, bool)
        if "validation_rows" in sample:
            counts, hits = sample["validation_rows"], sample["validation_hits"]
            self.from_validation = (cells.rows == 0) & (counts > 0)
            self.accuracy = np.where(self.from_validation, hits / counts.clip(1), cells.accuracy)
            self.rows = np.where(self.from_validation, counts, cells.rows)
        self.domains = _with_most_rows(self.rows.sum(1), _MAX_DOMAINS)
        max_classes = _MAX_CELLS // max(1, len(self.domains))
        self.classes = _with_most_rows(self.rows[self.domains].sum(0), max_classes)
        panels = max(1, math.ceil(len(self.classes) / _PANEL_ROWS))
        self.panels = np.array_split(self.classes, panels)
        self.long_names = any(len(results.plan.domains[domain]) > 5 for domain in self.domains)


def _with_most_rows(rows: np.ndarray, limit: int) -> list[int]:
    return sorted(np.argsort(-rows, kind="stable")[: min(limit, np.count_nonzero(rows))].tolist())


def _has_large_map(results: SweepResults) -> bool:
    return len(results.plan.classes) > _PANEL_ROWS or len(results.plan.domains) > 12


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
_TEMPLATES.filters["percent"] = formatting.percent
_TEMPLATES.tests["bold"] = lambda cell: isinstance(cell, tables.Bold)
_TEMPLATES.tests["large"] = _has_large_map
_TEMPLATES.globals.update(
    charts=charts,
    errors_of=errors_of,
    features=features,
    fmt=formatting,
    HeatMap=HeatMap,
    shades=_SHADES,
    launch_command=launch_command,
    mistakes=mistakes,
    parameters=parameters,
    remarks_of=remarks_of,
    sentences=sentences,
    tables=tables,
    trade_off_chart=trade_off_chart,
    Marker=Marker,
    show_value=show_value,
    version=__version__,
    zip=zip,
)


def render_page(
    report: Report,
    groups: Sequence[ResultGroup],
    importances: Callable[[str], Mapping[str, Mapping[str, float]]],
    thumbnails: bool,
) -> str:
    """Return the report as one HTML file that has no script and loads nothing."""
    sweeps = list(_labelled_sweeps(groups))
    records = [each.results.sweep for each in sweeps]
    detailed = sweeps[:_MAX_DETAILED_SWEEPS]
    tested = [each for each in detailed if each.results.metrics]
    settings = sweeps[0].results.store.settings
    with plot_style():
        return _TEMPLATES.get_template("page.html").render(
            report=report,
            groups=groups,
            backbones=_backbones([each.results for each in sweeps]),
            date=max(sweep.finished_at or sweep.created_at for sweep in records).date(),
            sweeps=sweeps,
            detailed=detailed,
            tested=tested,
            traded=[each for each in detailed if len(each.results.trade_off.trials) > 1],
            sampled=_distinct_samples(tested),
            with_inputs={x.id for x in records if thumbnails and shows_inputs(settings, x.spec)},
            importances=importances,
        )


def render_errors(analysis: ErrorAnalysis) -> str:
    """Return one model's errors as an HTML file of their own."""
    return _TEMPLATES.get_template("errors_page.html").render(found=analysis)


def _backbones(sweeps: Sequence[SweepResults]) -> list[str]:
    """Name each backbone, and say if all of its models are heads on frozen features."""
    names = []
    for name in sorted({each.backbone for each in sweeps} - {"none"}):
        own = [each for each in sweeps if each.backbone == name]
        if all(each.plan.frozen for each in own):
            names.append(f"{name} (frozen)")
        elif all(x.selection and x.winner.params.get("train_encoder") is False for x in own):
            names.append(f"{name} (a frozen head won)")
        else:
            names.append(name)
    return names


def _distinct_samples(sweeps: Sequence[_LabelledSweep]) -> list[tuple[str, SweepResults]]:
    """Return the labelled samples of features. Frozen heads on the same features share one."""
    alike = defaultdict(list)
    for each in sweeps:
        results, plan = each.results, each.results.plan
        if len(results.geometry.get("labels", ())) >= 3:
            backbone = [plan.backbone, plan.other_backbones, results.winner.params.get("backbone")]
            features = json.dumps([plan.fingerprint, backbone])
            alike[results.id if "after" in results.geometry else features].append(each)
    return [
        (formatting.join_names(each.label for each in same), same[0].results)
        for same in alike.values()
    ]


def _labelled_sweeps(groups: Sequence[ResultGroup]) -> Iterator[_LabelledSweep]:
    """Yield the sweeps scenario by scenario, so that those to be compared are side by side."""
    for group in groups:
        title = group.title if len(groups) > 1 else ""
        for scenario in dict.fromkeys(name for each in group.methods for name in each.scenarios):
            for index, method in enumerate(group.methods):
                if results := method.scenarios.get(scenario):
                    label = ", ".join(filter(None, [method.name, title, scenario]))
                    yield _LabelledSweep(label, Marker.of_method(index).colour, results)
