"""Features before and after fine-tuning, as in the CFA paper's Figures 4 and 7."""

from itertools import combinations

import numpy as np

from cgsweep.report.evidence import Evidence
from cgsweep.report.html.markup import figure, group, note
from cgsweep.report.html.svg import COLOURS, GREY, Axis, Mark, Plot, legend

_VIEWS = 300
_SIZE = (250, 220)


def features(evidence: Evidence, title: str) -> str:
    sample = evidence.store.attachment(evidence.id, "geometry")
    if sample is None or len(sample["labels"]) < 3:
        return ""
    classes, labels = np.unique(sample["labels"], return_inverse=True)
    names, domains = np.unique(sample["domains"], return_inverse=True)
    cells, member = np.unique(np.column_stack([labels, domains]), axis=0, return_inverse=True)
    held_out = evidence.cells.held_out[names[cells[:, 1]], classes[cells[:, 0]]]
    marks = [
        Mark(COLOURS[label], domain, bool(held))
        for (label, domain), held in zip(cells, held_out, strict=True)
    ]
    panels = []
    for moment in filter(sample.__contains__, ("before", "after")):
        rows = sample[moment].astype(np.float64)
        means = np.array([rows[member == i].mean(0) for i in range(len(cells))])
        view = _view(means[:, :3], cells)
        plot = _plot(rows[:, :3] @ view, means[:, :3] @ view, cells, member, marks)
        shares = variance_shares(means, cells)
        words = "Class {:.0%}, domain {:.0%}, neither {:.0%}".format(*shares) if shares else ""
        name = moment.capitalize() if "after" in sample else "Frozen features"
        panels.append(figure(name, plot.svg(f"Features {moment} training"), words))
    plan = evidence.plan
    keys = [(Mark(COLOURS[i], 3), plan.classes[label]) for i, label in enumerate(classes)]
    keys += [(Mark(GREY, i), plan.domains[domain]) for i, domain in enumerate(names)]
    keys += [(Mark(GREY, hollow=True), "held out")] * bool(held_out.any())
    return figure(title, group("pair", panels) + legend(keys))


def features_note() -> str:
    return note(
        "Validation rows of a few cells, in their top three singular directions. Colour is class, "
        "shape is domain, and lines join the cells' means. Compositional features make a prism: "
        "a change of domain is the same step in every class. The shares split the variation "
        "among the means, over all directions."
    )


def variance_shares(means: np.ndarray, cells: np.ndarray) -> tuple[float, float, float] | None:
    """What class explains, what domain adds to that, and what their sum leaves over."""

    def left_over(*axes: int) -> float:
        design = np.column_stack([cells[:, [axis]] == np.unique(cells[:, axis]) for axis in axes])
        return float(np.square(means - design @ np.linalg.lstsq(design * 1.0, means)[0]).sum())

    total = float(np.square(means - means.mean(0)).sum())
    # Without four cells that close a loop, any means at all are a sum of class and domain.
    if total < 1e-12 or len(cells) < len(set(cells[:, 0])) + len(set(cells[:, 1])):
        return None
    by_class, by_both = left_over(0) / total, left_over(0, 1) / total
    return 1 - by_class, max(0, by_class - by_both), by_both


def _view(means: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The plane that keeps the means furthest apart, with the classes from left to right."""
    width = means.shape[1]
    if width < 2 or len(means) < 2:
        return np.eye(width, 2)
    planes = np.linalg.qr(np.random.default_rng(0).normal(size=(_VIEWS, width, 2)))[0]
    gaps = np.array([one - other for one, other in combinations(means, 2)])
    plane = planes[np.log(np.linalg.norm(gaps @ planes, axis=2) + 1e-12).sum(1).argmax()]
    first, last = (means[cells[:, 0] == end].mean(0) for end in (0, cells[:, 0].max()))
    angle = np.arctan2(*((last - first) @ plane)[::-1])
    return np.asarray(plane @ [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def _plot(
    rows: np.ndarray, means: np.ndarray, cells: np.ndarray, member: np.ndarray, marks: list[Mark]
) -> Plot:
    # Both axes have one scale, so that right angles look right.
    box = np.array(_SIZE) - (22, 16)
    middle = (rows.max(0) + rows.min(0)) / 2
    reach = box * ((np.ptp(rows, axis=0) / box).max() or 1) / 2
    x, y = (Axis("", at - half, at + half) for at, half in zip(middle, reach, strict=True))
    plot = Plot(x, y, *_SIZE)
    for (across, up), cell in zip(rows, member, strict=True):
        plot.dot(across, up, marks[cell], 2.4, opacity=0.4)
    for one, other in combinations(range(len(cells)), 2):
        same_class, same_domain = cells[one] == cells[other]
        if same_class or same_domain:
            colour = marks[one].colour if same_class else "#4d5763"
            plot.line(means[[one, other]], colour, 1.5 if same_class else 1, bool(same_domain))
    for (across, up), mark in zip(means, marks, strict=True):
        plot.dot(across, up, mark, 6)
    return plot
