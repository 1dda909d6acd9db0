"""Numbers as people read them, in messages and reports."""

Cell = float | str | None


def cell_text(value: Cell) -> str:
    """A value as people like to read it: four significant digits, or the whole number."""
    if not isinstance(value, float | int):
        return value or ""
    if 1000 <= abs(value) < 1e15:
        return f"{value:.0f}" if abs(value) < 10_000 else f"{value:,.0f}"
    return f"{value:.4g}"


def value_text(value: Cell) -> str:
    """A value from a table, with the digits that tell it from its neighbours: -122.23."""
    if not isinstance(value, float | int) or not 1e-4 <= abs(value) < 1e15:
        return cell_text(value)
    digits = max(7, len(f"{abs(value):.0f}"))
    return f"{value:,.{digits}g}" if abs(value) >= 10_000 else f"{value:.{digits}g}"
