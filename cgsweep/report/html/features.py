"""Draws the features before and after fine-tuning, as in the CFA paper's Figures 4 and 7.

`cells` has one (class, domain) row for each sampled cell, and `means` has its mean feature.
"""

from itertools import combinations

import numpy as np
from matplotlib.axes import Axes

from cgsweep.report.html import plotting as plot
from cgsweep.report.html.plotting import COLOURS, GREY, SHAPES, Chart, Legend, Marker
from cgsweep.report.results import SweepResults

_CANDIDATE_PLANES = 300


def feature_charts(results: SweepResults) -> tuple[list[Chart], Legend]:
    """Return one plot for frozen features or two for a fine-tune, and their common legend."""
    sample, plan = results.geometry, results.plan
    classes, class_index = np.unique(sample["labels"], return_inverse=True)
    domains, domain_index = np.unique(sample["domains"], return_inverse=True)
    pairs = np.column_stack([class_index, domain_index])
    cells, cell_of_row = np.unique(pairs, axis=0, return_inverse=True)
    held_out = results.cells.held_out[domains[cells[:, 1]], classes[cells[:, 0]]]
    markers = [
        Marker(COLOURS[label], SHAPES[domain], bool(hollow))
        for (label, domain), hollow in zip(cells, held_out, strict=True)
    ]
    titles = {"before": "Before", "after": "After"}
    if "after" not in sample:
        titles = {"before": "Frozen features"}
    charts = []
    for moment, title in titles.items():
        by_cell = [sample[moment][cell_of_row == i].astype(np.float64) for i in range(len(cells))]
        means = np.array([rows.mean(0) for rows in by_cell])
        plane = _best_plane(means[:, :3], cells)
        shares = variance_shares(means, cells)
        caption = "Class {:.1%}, domain {:.1%}, neither {:.1%}".format(*shares) if shares else ""
        axes = _draw([rows[:, :3] @ plane for rows in by_cell], cells, markers)
        charts.append(plot.finish(axes, title, caption, alt=f"Features {moment} training"))
    legend = [(Marker(COLOURS[i], "diamond"), plan.classes[y]) for i, y in enumerate(classes)]
    legend += [(Marker(GREY, SHAPES[i]), plan.domains[d]) for i, d in enumerate(domains)]
    if held_out.any():
        legend.append((Marker(GREY, hollow=True), "held out"))
    return charts, legend


def variance_shares(means: np.ndarray, cells: np.ndarray) -> tuple[float, float, float] | None:
    """Split the variance of the means into class, what domain adds to it, and the remainder."""

    def residual(*axes: int) -> float:
        design = np.column_stack([cells[:, [axis]] == np.unique(cells[:, axis]) for axis in axes])
        return float(np.square(means - design @ np.linalg.lstsq(design * 1.0, means)[0]).sum())

    total = float(np.square(means - means.mean(0)).sum())
    # With fewer cells than classes plus domains, the additive model fits any means exactly.
    if total < 1e-12 or len(cells) < len(set(cells[:, 0])) + len(set(cells[:, 1])):
        return None
    after_class, after_both = residual(0) / total, residual(0, 1) / total
    return 1 - after_class, max(0, after_class - after_both), after_both


def _best_plane(means: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Return the projection that best separates the means, with the classes from left to right."""
    width = means.shape[1]
    if width < 2 or len(means) < 2:
        return np.eye(width, 2)
    planes = np.linalg.qr(np.random.default_rng(0).normal(size=(_CANDIDATE_PLANES, width, 2)))[0]
    gaps = np.array([one - other for one, other in combinations(means, 2)])
    plane = planes[np.log(np.linalg.norm(gaps @ planes, axis=2) + 1e-12).sum(1).argmax()]
    first, last = (means[cells[:, 0] == end].mean(0) for end in (0, cells[:, 0].max()))
    angle = np.arctan2(*((last - first) @ plane)[::-1])
    return np.asarray(plane @ [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def _draw(by_cell: list[np.ndarray], cells: np.ndarray, markers: list[Marker]) -> Axes:
    axes = plot.new_axes(250, 220, left=10, bottom=8)
    axes.set_axis_off()
    axes.margins(0.02)
    axes.set_aspect("equal", adjustable="datalim")  # So that right angles look right.
    means = np.array([points.mean(0) for points in by_cell])
    for points, marker in zip(by_cell, markers, strict=True):
        plot.scatter(axes, points[:, 0], points[:, 1], marker, 5, alpha=0.4)
    for one, other in combinations(range(len(cells)), 2):
        same_class, same_domain = cells[one] == cells[other]
        if same_class:
            axes.plot(*means[[one, other]].T, color=markers[one].colour, linewidth=1.5)
        elif same_domain:
            axes.plot(*means[[one, other]].T, color="#4d5763", linewidth=1, linestyle="--")
    for (x, y), marker in zip(means, markers, strict=True):
        plot.scatter(axes, x, y, marker, 12.5)
    return axes
