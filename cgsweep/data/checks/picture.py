"""Draws the class × domain matrix: each cell's rows, and what they are used for."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import font_manager, rc_context
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from cgsweep.core.errors import InputError
from cgsweep.data.checks.findings import Findings, Use
from cgsweep.data.names import printable

_SUFFIXES = (".png", ".svg", ".pdf")
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = {
    Use.TRAINING: "#56b4e9",
    Use.HELD_OUT: "#e69f00",
    Use.VALIDATION_ONLY: "#f0e442",
    Use.TEST_ONLY: "#cc79a7",
    Use.EMPTY: "#ffffff",
}
_UNREACHABLE: dict[str, Any] = {"fill": False, "edgecolor": "#b00020", "linewidth": 1.5}
# Matplotlib's own font has no Chinese, Japanese or Korean.
_FALLBACK_FONTS = ("Noto Sans CJK SC", "WenQuanYi Zen Hei", "Arial Unicode MS", "Microsoft YaHei")
_PANEL_ROWS = 90
_MOST_LABELLED = (1080, 40)
_MOST_NUMBERED = 4000
_LONGEST_NAME = 26
_CELL_INCHES = (0.46, 0.18)
_LETTER_INCHES = 0.07


def check_picture_name(file: Path) -> None:
    if file.suffix.lower() not in _SUFFIXES:
        raise InputError(f"The picture's name must end in {', '.join(_SUFFIXES)}, unlike {file}.")


def draw_matrix(findings: Findings, file: Path) -> None:
    check_picture_name(file)
    installed = set(font_manager.get_font_names())
    fonts = ["DejaVu Sans", *(font for font in _FALLBACK_FONTS if font in installed)]
    style = {"text.parse_math": False, "text.usetex": False, "font.size": 8, "font.family": fonts}
    with rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing|Matplotlib currently does not")
        figure = _figure(findings)
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            dpi = 130 if figure.get_figheight() > 5 else 240
            figure.savefig(file, dpi=dpi, bbox_inches="tight", pad_inches=0.15)
        except OSError as error:
            raise InputError(f"Cannot write {file}: {error.strerror}. Check the path.") from None


def _figure(findings: Findings) -> Figure:
    matrix = findings.matrix()
    colours = _colours(matrix.counts, matrix.uses)
    height, width = matrix.counts.shape
    if height > _MOST_LABELLED[0] or width > _MOST_LABELLED[1]:
        figure = Figure((10, 10))
        axes = figure.add_axes((0, 0, 1, 1))
        colours[matrix.unreachable] = to_rgb(_UNREACHABLE["edgecolor"])
        axes.imshow(colours, aspect="auto", interpolation="nearest")
        axes.set(ylabel=matrix.axes[0], xlabel=matrix.axes[1])
    else:
        panels = math.ceil(height / _PANEL_ROWS)
        panel_rows = math.ceil(height / panels)
        names_inches = 0.3 + _LETTER_INCHES * max(map(len, _shortened(matrix.row_names)))
        panel_inches = names_inches + width * _CELL_INCHES[0]
        figure = Figure((panels * panel_inches, panel_rows * _CELL_INCHES[1]))
        for panel in range(panels):
            rows = slice(panel * panel_rows, (panel + 1) * panel_rows)
            tall = len(matrix.row_names[rows]) / panel_rows
            left = (panel + names_inches / panel_inches) / panels
            axes = figure.add_axes((left, 1 - tall, (panel + 1) / panels - left, tall))
            _draw_panel(axes, colours[rows], matrix.row_names[rows], matrix.column_names)
            for row, column in np.argwhere(matrix.unreachable[rows]):
                axes.add_patch(Rectangle((column + 0.04, row + 0.1), 0.92, 0.8, **_UNREACHABLE))
            if matrix.counts.size <= _MOST_NUMBERED:
                _write_counts(axes, matrix.counts[rows])
    keys = [
        Patch(facecolor=_COLOURS[use], edgecolor="#999999", label=use.words)
        for use in map(Use, np.unique(matrix.uses))
    ]
    if matrix.unreachable.any():
        keys.append(Patch(label="outside the affine hull", **_UNREACHABLE))
    title = f"Rows in each cell of\n{printable(findings.dataset.name)[-40:]}"
    figure.legend(
        handles=keys,
        title=title,
        loc="upper left",
        bbox_to_anchor=(1 + 0.2 / figure.get_figwidth(), 1),
        borderaxespad=0,
        alignment="left",
        frameon=False,
    )
    return figure


def _colours(counts: np.ndarray, uses: np.ndarray) -> np.ndarray:
    """Training cells are paler where they have fewer rows."""
    full = np.array([to_rgb(_COLOURS[use]) for use in Use])[uses]
    fullness = 0.15 + 0.65 * (np.log1p(counts) / np.log1p(counts.max())) ** 2
    strength = np.where(uses == Use.TRAINING, fullness, 1)
    return np.asarray(1 - (1 - full) * strength[..., None])


def _draw_panel(
    axes: Axes, colours: np.ndarray, row_names: Sequence[str], column_names: Sequence[str]
) -> None:
    axes.pcolormesh(colours, edgecolors="white", linewidth=0.5)
    axes.invert_yaxis()
    axes.xaxis.tick_top()
    axes.set_yticks(np.arange(len(row_names)) + 0.5, _shortened(row_names))
    axes.set_xticks(
        np.arange(len(column_names)) + 0.5,
        _shortened(column_names),
        rotation=45,
        ha="left",
        rotation_mode="anchor",
    )
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _write_counts(axes: Axes, counts: np.ndarray) -> None:
    for (row, column), count in np.ndenumerate(counts):
        text = f"{count:,}" if count < 100_000 else f"{count // 1000}k"
        axes.text(column + 0.5, row + 0.55, text, ha="center", va="center", size=7, in_layout=False)


def _shortened(names: Sequence[str]) -> list[str]:
    return [
        name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…" for name in names
    ]
