"""Rendering a page that needs no other file."""

from pathlib import Path
from typing import Any

import jinja2

from tabfit.table.summary import cell_text, value_text

LONGEST_CELL = 80


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["cell"] = lambda value: cell_text(value)[:LONGEST_CELL]
    environment.filters["value"] = lambda value: value_text(value)[:LONGEST_CELL]
    return environment.get_template(template).render(**values)
