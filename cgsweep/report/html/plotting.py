"""Sets up matplotlib for the page's plots, and converts them to inline SVG."""

import io
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from xml.etree import ElementTree

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from cgsweep.system.formatting import single_line

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
INK, GREY = "#1b2430", "#8a939e"
SHAPES = ("circle", "square", "triangle", "diamond")
_MATPLOTLIB_SHAPES = dict(zip((*SHAPES, "down"), "os^Dv", strict=True))
_STYLE = Path(__file__).with_name("plots.mplstyle")
_STYLE_LOCK = threading.Lock()


@dataclass(frozen=True)
class Marker:
    colour: str
    shape: str = "circle"
    hollow: bool = False

    @classmethod
    def of_method(cls, index: int) -> Self:
        return cls(COLOURS[index % len(COLOURS)], SHAPES[index % len(SHAPES)])


Legend = Sequence[tuple[Marker, str]]


@dataclass(frozen=True)
class Chart:
    """A finished plot. The page sets its title, caption and legend as HTML, which can wrap."""

    title: str
    svg: Markup
    caption: str
    legend: Legend


@contextmanager
def plot_style() -> Iterator[None]:
    """Apply the page's style. It is global in matplotlib, so threads take turns."""
    with _STYLE_LOCK, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # Matplotlib only measures the text, so its font need not have every script.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def new_axes(width: int = 330, height: int = 230, left: int = 52, bottom: int = 38) -> Axes:
    """Create a figure's only axes. Sizes and margins are in points, about a pixel on a phone."""
    # The margins are fixed, because a layout engine would draw every plot twice.
    box = (left / width, bottom / height, 1 - (left + 12) / width, 1 - (bottom + 8) / height)
    axes = Figure(figsize=(width / 72, height / 72)).add_axes(box)
    axes.locator_params(nbins=5, steps=[1, 2, 5, 10])
    return axes


def scatter(
    axes: Axes,
    x: ArrayLike,
    y: ArrayLike,
    marker: Marker,
    size: float,
    tooltips: Iterable[str] = (),
    alpha: float = 1,
) -> None:
    """Draw markers that are `size` points wide, with a tooltip for each if given."""
    fill, edge = ("white", marker.colour) if marker.hollow else (marker.colour, "white")
    shape, outline = _MATPLOTLIB_SHAPES[marker.shape], size / (6 if marker.hollow else 14)
    dots = axes.scatter(x, y, size**2, fill, marker=shape, edgecolors=edge, linewidths=outline)
    # Matplotlib has no tooltips, but it can link each marker. `finish` converts the links.
    dots.set(urls=[single_line(text) for text in tooltips] or None, alpha=alpha, zorder=3)


def percent_axis(axis: Axis) -> None:
    """Keep an axis's ticks between 0% and 100%, and widen it if its scores are nearly equal."""
    low, high = axis.get_view_interval()
    if high - low < 1:
        low, high = low - 0.5, high + 0.5
        axis.set_view_interval(low, high, ignore=True)
    axis.set_ticks([x for x in axis.get_majorticklocs() if max(low, 0) <= x <= min(high, 100.001)])


def finish(axes: Axes, title: str, caption: str = "", legend: Legend = (), alt: str = "") -> Chart:
    """Convert the plot to an `svg` element. `alt` describes it if the title alone does not."""
    file = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(file, format="svg")
    root = ElementTree.fromstring(file.getvalue())
    attributes = {"class": "plot", "role": "img", "aria-label": single_line(alt or title)}
    svg = ElementTree.Element("svg", attributes, viewBox=root.attrib["viewBox"])
    svg.extend(root.findall("{*}g"))
    for element in list(svg.iter()):
        # HTML needs no namespaces, and group ids would repeat from plot to plot. All data is
        # within the axes, so nothing needs clipping.
        element.tag = element.tag.rpartition("}")[2]
        element.attrib.pop("clip-path", None)
        target = element.attrib.pop("{http://www.w3.org/1999/xlink}href", "")
        if element.tag == "g":
            element.attrib.pop("id", None)
        elif element.tag == "use":
            element.set("href", target)
        elif element.tag == "a":
            element.tag, element.attrib = "g", {}
            ElementTree.SubElement(element, "title").text = target
    ElementTree.indent(svg, space="")
    return Chart(title, Markup(ElementTree.tostring(svg, encoding="unicode")), caption, legend)
