"""Rendering a page that needs no other file."""

import math
from pathlib import Path
from typing import Any

import jinja2

from tabfit.formatting import cell_text, value_text

LONGEST_CELL = 120


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        extensions=["jinja2.ext.do"],
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["cell"] = lambda value: cell_text(value)[:LONGEST_CELL]
    environment.filters["value"] = lambda value: value_text(value)[:LONGEST_CELL]
    environment.filters["whole"] = "{:,}".format
    environment.filters["sentence"] = lambda text: text[:1].upper() + text[1:]
    environment.filters["factor"] = _factor_text
    return environment.get_template(template).render(**values)


def _factor_text(coefficient: float) -> str:
    """Its exponential, with the digits that tell it from 1."""
    digits = 4 + min(8, max(0, -1 - math.floor(math.log10(abs(coefficient) or 1))))
    factor = math.exp(min(coefficient, 700))
    return f"× {factor:.{digits}g}" if factor < 1000 else f"× {cell_text(factor)}"
