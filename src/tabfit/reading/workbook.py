"""Excel and OpenDocument workbooks.

Calamine reads the cells. It lays a sheet out in full and tells nothing of formats, so the XML of
an .xlsx file is looked at first, for its size and for the cells that are shown as percentages.
"""

import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from tabfit.errors import TabfitError, suggestion
from tabfit.reading.layout import HEAD_ROWS, Expected, Row
from tabfit.reading.limits import check_unpacked
from tabfit.reading.source import Sheet
from tabfit.reading.text import as_text, find_name, find_names
from tabfit.settings.schema import ReadingSettings

# A sheet of over a million cells must have one in this many filled.
MAX_SPARSENESS = 50
_CELL = rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"'
_FILLED_CELL = re.compile(_CELL + rb"[^>/]*>")
_SHARED_TEXT = re.compile(rb't="s"[^>/]*>\s*<(?:\w+:)?v>(\d+)')

Place = tuple[int, int]


class Workbook(Sheet):
    place = "row"
    stores_shares = True

    def __init__(self, path: Path, reading: ReadingSettings, expected: Expected) -> None:
        from python_calamine import CalamineError, CalamineWorkbook

        super().__init__(str(path))
        percentages = _survey(path) if zipfile.is_zipfile(path) else {}
        has_merges = path.suffix.lower() != ".ods"  # Calamine cannot tell them there.
        try:
            with CalamineWorkbook.from_path(path) as book:
                names = book.sheet_names
                chosen = find_name(reading.sheet, names) if reading.sheet else None
                load = partial(book.get_sheet_by_name, load_merged_cells=has_merges)
                sheets = [load(name) for name in ([chosen] if chosen else names)]
        except CalamineError as error:
            raise TabfitError(f"{path} is damaged, or not a workbook: {error}") from None
        sheets = [sheet for sheet in sheets if sheet.height] or sheets
        wanted = list(filter(None, [getattr(reading, "target", None), *expected]))
        sheet, *others = [sheet for sheet in sheets if _names_all(sheet, wanted)] or sheets
        if chosen is None and (reading.sheet or others):
            advice = suggestion(reading.sheet or "", names)
            raise TabfitError(f"Choose a sheet of {path} with data.sheet. {advice}")

        self._margin = sheet.start[1] if sheet.start else 0
        self._cells: list[list[Any]] = sheet.to_python(skip_empty_area=False) if sheet.start else []
        for row, column in percentages.get(sheet.name, ()):
            with suppress(IndexError):
                if isinstance(share := self._cells[row][column], float):
                    self._cells[row][column] = as_text(float(f"{100 * share:.15g}")) + "%"
        for first, last in sheet.merged_cell_ranges if has_merges else ():
            self._fill(first, last)
        self.find_table(list(islice(self.rows(), HEAD_ROWS)), reading, expected)

    def _fill(self, first: Place, last: Place) -> None:
        """Give each cell of a merged region its value. A title across the table stays one cell."""
        rows, left = self._cells[first[0] : last[0] + 1], first[1]
        if rows and left < len(rows[0]):
            is_alone = sum(cell != "" for cell in rows[0]) == 1
            columns = range(left, left + 1 if is_alone else min(last[1] + 1, len(rows[0])))
            for row, column in product(rows, columns):
                row[column] = rows[0][left]

    def rows(self) -> Iterator[tuple[int, Row]]:
        for number, row in enumerate(self._cells, start=1):
            yield number, [as_text(cell) for cell in row[self._margin :]]


def _names_all(sheet: Any, wanted: list[str]) -> bool:
    """Whether one of the sheet's first rows has these names: a sheet of notes has none."""
    rows = ([as_text(cell) for cell in row] for row in sheet.to_python(nrows=HEAD_ROWS))
    return any(len(find_names(wanted, row)) == len(wanted) for row in rows)


def _survey(path: Path) -> dict[str, list[Place]]:
    """Refuse what would not fit in memory, and find each sheet's cells shown as percentages."""
    packed, found = path.stat().st_size, {}
    with zipfile.ZipFile(path) as archive:
        check_unpacked(sum(member.file_size for member in archive.infolist()), packed, str(path))

        def read(name: str) -> bytes:
            return archive.read(name) if name in archive.NameToInfo else b"<none/>"

        if re.search(rb'number-rows-spanned="(?!1")', read("content.xml")):
            raise TabfitError(f"{path} has cells merged over rows. Save it as .xlsx to fill them.")
        lengths = list(map(len, re.split(rb"<(?:\w+:)?si>", read("xl/sharedStrings.xml"))[1:]))
        links = ElementTree.fromstring(read("xl/_rels/workbook.xml.rels"))
        members = {link.get("Id"): link.get("Target", "") for link in links}
        styles = b"|".join(_percent_styles(ElementTree.fromstring(read("xl/styles.xml"))))
        for sheet in ElementTree.fromstring(read("xl/workbook.xml")).iterfind(".//{*}sheet"):
            link = next((value for key, value in sheet.items() if key.endswith("}id")), None)
            xml = read("xl/" + members.get(link, "").removeprefix("/xl/"))
            _check_extent(xml, f"{path}, sheet {sheet.get('name')!r},")
            texts = (int(match[1]) for match in _SHARED_TEXT.finditer(xml))
            check_unpacked(sum(lengths[at] for at in texts if at < len(lengths)), packed, str(path))
            cells = re.findall(_CELL + rb'[^>]* s="(?:%s)"' % styles, xml) if styles else []
            found[sheet.get("name", "")] = [(int(row) - 1, _column(name)) for name, row in cells]
    return found


def _percent_styles(styles: ElementTree.Element) -> Iterator[bytes]:
    formats: set[str | None] = {"9", "10"}  # Built in: 0% and 0.00%.
    for custom in styles.iterfind("{*}numFmts/*"):
        # A sign in quotes or after a backslash is only printed, and scales nothing.
        if "%" in re.sub(r'"[^"]*"|[\\_].', "", custom.get("formatCode", "")):
            formats.add(custom.get("numFmtId"))
    for number, style in enumerate(styles.iterfind("{*}cellXfs/*")):
        if style.get("numFmtId") in formats:
            yield b"%d" % number


def _check_extent(xml: bytes, where: str) -> None:
    columns, rows, count = set(), set(), 0
    for match in _FILLED_CELL.finditer(xml):
        columns.add(match[1])
        rows.add(match[2])
        count += 1
    right, bottom = max(columns, key=_column, default=b"A"), max(map(int, rows), default=1)
    if (_column(right) + 1) * bottom > max(1_000_000, MAX_SPARSENESS * count):
        raise TabfitError(
            f"{where} reaches to {right.decode()}{bottom} but is nearly empty, which is beyond "
            "tabfit's limit. Delete the stray cells outside the table."
        )


def _column(letters: bytes) -> int:
    """0 for A, 26 for AA."""
    return sum((letter - 64) * 26**at for at, letter in enumerate(reversed(letters))) - 1
