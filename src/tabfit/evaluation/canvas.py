"""The look of the plots, and how they are saved."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, MaxNLocator

BLUE, ORANGE, GREY = "#2563a8", "#d9730d", "#6b7280"
WIDE_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "PingFang SC",
    "Microsoft YaHei",
    "Arial Unicode MS",
)
WIDTH = 9.0


@contextmanager
def style() -> Iterator[None]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    settings = {
        "font.family": ["DejaVu Sans", *(name for name in WIDE_FONTS if name in installed)],
        "font.size": 9,
        "text.parse_math": False,  # `$x$` is a column's name, not a formula.
        "svg.fonttype": "none",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": GREY,
        "axes.grid": True,
        "axes.axisbelow": True,
        "axes.titlesize": 10,
        "axes.titlelocation": "left",
        "axes.titley": 1.0,
        "grid.color": "#eceef1",
        "legend.frameon": False,
        "date.converter": "concise",
    }
    with matplotlib.rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def panels(
    count: int = 1, across: int = 1, height: float = 3.2, left: float = 0.9
) -> tuple[Figure, list[Axes]]:
    """Margins are fixed, in inches: laying them out would double the time of drawing."""
    across = min(across, count)
    down = -(-count // across)
    tall = height * down + 0.2
    figure = Figure(figsize=(WIDTH, tall), dpi=120)
    margins = {"left": left / WIDTH, "right": 0.98, "bottom": 0.55 / tall, "top": 1 - 0.35 / tall}
    grid = figure.add_gridspec(down, across, hspace=0.75 / (height - 0.7), wspace=0.3, **margins)
    axes = [figure.add_subplot(grid[divmod(at, across)]) for at in range(count)]
    for panel in axes:
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
            axis.set_major_formatter(FuncFormatter(tick_text))
    return figure, axes


def tick_text(value: float, _: object) -> str:
    return f"{value:,.0f}" if 10_000 <= abs(value) < 1e9 else f"{np.round(value, 12):g}"


def shortened(text: str, most: int = 32) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


@dataclass(frozen=True)
class Picture:
    png: bytes
    svg: bytes | None
    """Made when the bundled font lacks a letter: a browser draws the text of an SVG itself."""

    @classmethod
    def of(cls, figure: Figure) -> "Picture":
        png = _saved(figure, "png")
        letters = {ord(letter) for text in figure.findobj(Text) for letter in text.get_text()}
        return cls(png, None if letters <= _bundled_letters() else _saved(figure, "svg"))


def _saved(figure: Figure, kind: str) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=kind)
    return file.getvalue()


@cache
def _bundled_letters() -> set[int]:
    return set(font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap())
