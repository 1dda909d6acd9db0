"""The look of the plots, and how they are saved.

A figure is a grid of panels of one size. A page shows each panel apart, so that on a phone they
stand one below the other, with text that can be read.
"""

import base64
import io
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from matplotlib.transforms import Bbox
from PIL import Image

BLUE, ORANGE, GREY = "#2563a8", "#d9730d", "#6b7280"
WIDE_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "PingFang SC",
    "Microsoft YaHei",
    "Arial Unicode MS",
)
# Of a panel, in inches. They are fixed: laying them out would double the time of drawing.
WIDTH, HEIGHT = 4.0, 2.9
LEFT, RIGHT, BOTTOM, TOP = 0.68, 0.22, 0.52, 0.55
FONT_POINTS, DPI = 10, 150
TITLE_LETTERS = 44


def panels(count: int = 1, left: float = LEFT) -> tuple[Figure, list[Axes]]:
    across, down = min(2, count), -(-count // 2)
    figure = Figure(figsize=(WIDTH * across, HEIGHT * down), dpi=DPI)
    to_figure, all_axes = figure.dpi_scale_trans + figure.transFigure.inverted(), []
    for at in range(count):
        x, y = WIDTH * (at % 2), HEIGHT * (down - 1 - at // 2)
        box = Bbox([[x + left, y + BOTTOM], [x + WIDTH - RIGHT, y + HEIGHT - TOP]])
        all_axes.append(axes := figure.add_axes(box.transformed(to_figure).bounds))
        axes.title.set_x((0.04 - left) / box.width)
        axes.title.set_horizontalalignment("left")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
            axis.set_major_formatter(FuncFormatter(tick_text))
    return figure, all_axes


def label(axes: Axes, title: str, x: str = "") -> None:
    """The title also says what is plotted upwards. Below it goes the legend, if there is one."""
    axes.title.set_text(shortened(title, TITLE_LETTERS))
    axes.set_xlabel(shortened(x, 38))
    has_legend = bool(axes.get_legend_handles_labels()[0])
    axes.title.set_y(1.17 if has_legend else 1.06)
    if has_legend:
        axes.legend(loc="lower left", bbox_to_anchor=(axes.title.get_position()[0], 1.01), ncols=3)


def tick_text(value: float, _: object) -> str:
    for size, suffix in ((1e9, "bn"), (1e6, "M"), (1e3, "k")):
        if max(size, 10_000) <= abs(value) < 1e12:
            return f"{value / size:g}{suffix}"
    return f"{np.round(value, 12) + 0:g}"


def shortened(text: str, most: int = 32) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


class Panel(NamedTuple):
    title: str
    uri: str


@dataclass(frozen=True)
class Picture:
    png: bytes
    panels: list[Panel]

    @classmethod
    def of(cls, figure: Figure) -> "Picture":
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            (canvas := FigureCanvasAgg(figure)).draw()
        # A browser draws the text of an SVG itself, with fonts that may have the letter.
        lacks_letters = any("Glyph" in str(warning.message) for warning in caught)
        image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        whole, found = _png(image), []
        for at, axes in enumerate(figure.axes):
            x, y = WIDTH * (at % 2), HEIGHT * (at // 2)
            if lacks_letters:
                bottom = figure.get_figheight() - y - HEIGHT
                box, file = Bbox.from_bounds(x, bottom, WIDTH, HEIGHT), io.BytesIO()
                figure.savefig(file, format="svg", bbox_inches=box)
                uri = _data_uri("svg+xml", file.getvalue())
            else:
                cell = (x * DPI, y * DPI, (x + WIDTH) * DPI, (y + HEIGHT) * DPI)
                uri = _data_uri("png", _png(image.crop(cell)) if len(figure.axes) > 1 else whole)
            found.append(Panel(axes.title.get_text(), uri))
        return cls(whole, found)


def pictures(figures: Iterable[tuple[str, Figure | None]]) -> dict[str, Picture]:
    """`figures` is a generator, so that they are made in tabfit's style."""
    with _style():
        return {name: Picture.of(figure) for name, figure in figures if figure}


@contextmanager
def _style() -> Iterator[None]:
    settings = {
        "font.family": _fonts(),
        "font.size": FONT_POINTS,
        "text.parse_math": False,  # `$x$` is a column's name, not a formula.
        "svg.fonttype": "none",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": GREY,
        "axes.grid": True,
        "axes.axisbelow": True,
        "axes.titlesize": FONT_POINTS + 0.5,
        "axes.titley": 1.0,
        "axes.titlepad": 0,
        "grid.color": "#eceef1",
        "legend.frameon": False,
        "legend.borderaxespad": 0,
        "legend.borderpad": 0.1,
        "legend.columnspacing": 1,
        "legend.handlelength": 1.2,
        "legend.handletextpad": 0.4,
    }
    with matplotlib.rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


@cache
def _fonts() -> list[str]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return ["DejaVu Sans", *(name for name in WIDE_FONTS if name in installed)]


def _png(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "png", compress_level=2)
    return file.getvalue()


def _data_uri(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
