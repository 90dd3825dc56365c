"""Draws the class × domain matrix of a data set, and under it a contact sheet of its images."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import font_manager, rc_context
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from cgsweep.core.errors import InputError
from cgsweep.data.checks.contact_sheet import ContactSheet, contact_sheet
from cgsweep.data.checks.findings import CellMatrix, Findings, Use
from cgsweep.data.names import printable
from cgsweep.system.formatting import shortened

_SUFFIXES = (".png", ".svg", ".pdf")
# One for each `Use`, from Okabe and Ito's palette for colour-blind readers.
_COLOURS = to_rgba_array(["#56b4e9", "#e69f00", "#f0e442", "#cc79a7", "#ffffff"])
_UNREACHABLE: dict[str, Any] = {"fill": False, "edgecolor": "#b00020", "linewidth": 1.5}
# Matplotlib's own font has no Chinese, Japanese or Korean.
_FALLBACK_FONTS = ("Noto Sans CJK SC", "WenQuanYi Zen Hei", "Arial Unicode MS", "Microsoft YaHei")
_PANEL_ROWS = 90
_SHEET_PIXELS_AN_INCH = 160
_MOST_LABELLED_ROWS, _MOST_LABELLED_COLUMNS, _MOST_NUMBERED_CELLS = 1080, 40, 4000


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
        figure = _figure(findings.matrix(), printable(findings.dataset.name)[-40:])
        if findings.dataset.inputs.modality == "image":
            _draw_contact_sheet(figure, contact_sheet(findings.dataset))
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            dpi = 130 if figure.get_figheight() > 5 else 200
            figure.savefig(file, dpi=dpi, bbox_inches="tight")
        except OSError as error:
            raise InputError(f"Cannot write {file}: {error.strerror}. Check the path.") from None


def _figure(matrix: CellMatrix, name: str) -> Figure:
    colours = _COLOURS[matrix.uses]
    # Training cells are paler where they have fewer rows.
    opacity = 0.15 + 0.65 * (np.log1p(matrix.counts) / np.log1p(matrix.counts.max())) ** 2
    colours[..., 3] = np.where(matrix.uses == Use.TRAINING, opacity, 1)
    height, width = matrix.counts.shape
    if height > _MOST_LABELLED_ROWS or width > _MOST_LABELLED_COLUMNS:
        figure = Figure((10, 10))
        colours[matrix.unreachable] = to_rgba_array(_UNREACHABLE["edgecolor"])
        axes = figure.add_subplot(ylabel=matrix.axes[0], xlabel=matrix.axes[1])
        axes.imshow(colours, aspect="auto", interpolation="nearest")
    else:
        panels = math.ceil(height / _PANEL_ROWS)
        size = math.ceil(height / panels)
        figure = Figure((panels * (2.2 + 0.5 * width), 1.5 + 0.18 * size), layout="constrained")
        for panel, axes in enumerate(figure.subplots(1, panels, squeeze=False).flat):
            _draw_panel(axes, matrix, colours, slice(panel * size, (panel + 1) * size))
    keys = [
        Patch(facecolor=_COLOURS[use], edgecolor="#999999", label=Use(use).words)
        for use in np.unique(matrix.uses)
    ]
    if matrix.unreachable.any():
        keys.append(Patch(label="outside the affine hull", **_UNREACHABLE))
    title = f"Rows in each cell of\n{name}"
    figure.legend(handles=keys, title=title, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def _draw_panel(axes: Axes, matrix: CellMatrix, colours: np.ndarray, rows: slice) -> None:
    row_names, column_names = _shorten(matrix.row_names[rows]), _shorten(matrix.column_names)
    axes.pcolormesh(colours[rows], edgecolors="white", linewidth=0.5)
    axes.set_ylim(rows.stop - rows.start, 0)
    axes.xaxis.tick_top()
    axes.set_yticks(np.arange(len(row_names)) + 0.5, row_names)
    axes.set_xticks(np.arange(len(column_names)) + 0.5, column_names, rotation=45, ha="left")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    for row, column in np.argwhere(matrix.unreachable[rows]):
        axes.add_patch(Rectangle((column + 0.04, row + 0.1), 0.92, 0.8, **_UNREACHABLE))
    if matrix.counts.size <= _MOST_NUMBERED_CELLS:
        for (y, x), count in np.ndenumerate(matrix.counts[rows]):
            text = f"{count:,}" if count < 100_000 else f"{count // 1000}k"
            axes.text(x + 0.5, y + 0.55, text, ha="center", va="center", size=7, in_layout=False)


def _draw_contact_sheet(figure: Figure, sheet: ContactSheet) -> None:
    height, width = sheet.pixels.shape[:2]
    across, down = np.array([width, height]) / _SHEET_PIXELS_AN_INCH / figure.get_size_inches()
    # The axes lie below the figure's edge, and saving grows the picture to hold them.
    top = -0.6 / figure.get_figheight()
    axes = figure.add_axes((0.7 / figure.get_figwidth(), top - down, across, down))
    rows, columns = len(sheet.classes), len(sheet.domains)
    axes.imshow(sheet.pixels, extent=(0, columns, rows, 0), aspect="auto")
    axes.xaxis.tick_top()
    axes.set_yticks(np.arange(rows) + 0.5, _shorten(sheet.classes))
    axes.set_xticks(np.arange(columns) + 0.5, _shorten(sheet.domains))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.set_title(sheet.title, loc="left", size=9)


def _shorten(names: Sequence[str]) -> list[str]:
    return [shortened(name, 26) for name in names]
