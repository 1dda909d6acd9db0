"""CSV, TSV and their relatives."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import IO

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tabfit.errors import TabfitError
from tabfit.reading.layout import HEAD_ROWS, Expected, Row
from tabfit.reading.limits import (
    MAX_BLANK_LINES,
    MAX_CELL_CHARACTERS,
    MAX_COLUMNS,
    MAX_LINE_CHARACTERS,
    check_limit,
)
from tabfit.reading.source import Sheet
from tabfit.reading.text import holds, name_key
from tabfit.settings.schema import ReadingSettings

Opener = Callable[[], IO[bytes]]

# On a tie the earlier wins: commas and spaces are also found inside values.
SEPARATORS = "\t;|,"
# The strictest first: nearly any bytes are valid Windows-1252.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
ONE_COLUMN = "\x1f"
SNIFFED_CHARACTERS = 1 << 22
# Each column of a block has a fixed cost, so a wide table gets larger blocks.
BLOCK_LINES, BLOCK_BYTES = 1000, (1 << 22, 1 << 26)


def open_text(open_bytes: Opener, encoding: str | None, name: str) -> Callable[[], IO[str]]:
    encoding = encoding or _encoding(open_bytes, name)
    encoding = "utf-8-sig" if name_key(encoding) in ("utf8", "utf-8") else encoding
    try:
        "".encode(encoding)
    except LookupError:
        raise TabfitError(f"data.encoding: there is no encoding {encoding!r}.") from None
    return lambda: io.TextIOWrapper(open_bytes(), encoding, newline="")


def _encoding(open_bytes: Opener, name: str) -> str:
    with open_bytes() as file:
        while (block := file.read(1 << 16)) and block.isascii():  # ASCII tells nothing.
            pass
        while block[-1:] >= b"\x80" and len(block) < 1 << 20 and (pair := file.read(2)):
            block += pair  # End between two characters.
    matches = charset_normalizer.from_bytes(block, cp_isolation=ENCODINGS, threshold=10)
    fitting = [encoding for match in matches for encoding in match.could_be_from_charset]
    if not fitting:
        raise TabfitError(
            f"{name} is not UTF-8, UTF-16 or Windows-1252 text. If it is text, set data.encoding; "
            "if not, export the table as CSV or Parquet."
        )
    return min(fitting, key=ENCODINGS.index)


def read_lines(open_lines: Callable[[], IO[str]], name: str) -> Iterator[str]:
    """The lines of a text, within the limits."""
    blanks = 0
    with open_lines() as text:
        try:
            while line := text.readline(MAX_LINE_CHARACTERS + 1):
                blanks = blanks + 1 if line.isspace() else 0
                if blanks > MAX_BLANK_LINES or len(line) > MAX_LINE_CHARACTERS:
                    check_limit("blank lines in a row", blanks, MAX_BLANK_LINES, name)
                    check_limit("characters in a line", len(line), MAX_LINE_CHARACTERS, name)
                yield line
        except UnicodeError:
            raise TabfitError(
                f"{name} is not {text.encoding} text throughout. Set data.encoding."  # type: ignore[attr-defined]
            ) from None


class DelimitedFile(Sheet):
    """A text file of rows, whose encoding and separator are found or set."""

    separator: str

    def __init__(
        self, name: str, open_bytes: Opener, reading: ReadingSettings, expected: Expected
    ) -> None:
        super().__init__(name)
        csv.field_size_limit(MAX_CELL_CHARACTERS)
        self._open_bytes = open_bytes
        self._open_text = open_text(open_bytes, reading.encoding, name)
        lines: list[str] = []
        for line in islice(read_lines(self._open_text, name), HEAD_ROWS):
            lines.append(line)
            if sum(map(len, lines)) > SNIFFED_CHARACTERS:
                break
        self.longest_line = max(map(len, lines), default=1)
        declared = re.match(r'"?sep=(.)', lines[0]) if lines else None
        self._declares_separator = bool(declared)
        self.separator = reading.separator or (
            declared[1] if declared else _find_separator(lines, expected)
        )
        self._head = list(islice(self.rows(), HEAD_ROWS))
        self.find_table(self._head, reading, expected)

    def rows(self) -> Iterator[tuple[int, Row]]:
        lines = read_lines(self._open_text, self.name)
        if self.separator == " ":
            lines = (line.strip() for line in lines)
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        number = 1
        try:
            for row in reader:
                if len(row) > MAX_COLUMNS:
                    check_limit("columns", len(row), MAX_COLUMNS, self.name)
                if reader.line_num > number and _swallows_rows(row, self.separator):
                    raise TabfitError(
                        f"{self.name}, line {number} has a quote that the one on line "
                        f"{reader.line_num} closes, so the rows between would be one cell. Remove "
                        'both, or write a cell that is a quote as """".'
                    )
                yield number, [] if number == 1 and self._declares_separator else row
                number = reader.line_num + 1
        except csv.Error as error:
            problem = "a quote that is not closed where its cell ends"
            if "limit" in str(error):
                problem = f"a cell of over {MAX_CELL_CHARACTERS:,} characters, tabfit's limit"
            raise TabfitError(f"{self.name}, line {number} has {problem}.") from None

    def tables(self, skip: int = 0) -> Iterator[pa.Table]:
        """Arrow reads while the rows are plain; the csv module takes over where they are not."""
        if len(self._head) == HEAD_ROWS and self.separator != " ":
            with suppress(pa.ArrowInvalid, UnicodeError):
                for table in self._plain_tables():
                    skip += len(table)
                    yield table
                return
        yield from super().tables(skip)

    def _plain_tables(self) -> Iterator[pa.Table]:
        width = max(len(self.columns), len(self._head[-1][1]))
        names = [str(number) for number in range(width)]
        with self._open_text() as text, self._open_bytes() as file:
            encoding = text.encoding.replace("utf-8-sig", "utf8")  # type: ignore[attr-defined]
            reader = pyarrow.csv.open_csv(
                file,
                pyarrow.csv.ReadOptions(
                    column_names=names,
                    skip_rows=self._head[self.first_row][0] - 1,
                    encoding=encoding,
                    block_size=int(np.clip(BLOCK_LINES * self.longest_line, *BLOCK_BYTES)),
                ),
                pyarrow.csv.ParseOptions(delimiter=self.separator),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
            for batch in reader:
                named = len(self.columns)
                columns, surplus = batch.columns[:named], batch.columns[named:]
                if not all(map(_is_plain, columns)) or any(map(_longest, surplus)):
                    raise pa.ArrowInvalid("left to the csv module")
                yield pa.table(columns, names=self.columns)


def _swallows_rows(row: Row, separator: str) -> bool:
    """Whether a cell of several lines is really rows between two stray quotes."""
    lines = [line for line in separator.join(row).splitlines() if line.strip()]
    widths = {line.count(separator) for line in lines}
    edges = (separator, "\n", "\r")
    spanning = (cell for cell in row if "\n" in cell or "\r" in cell)
    if any(cell.startswith(edges) and cell.endswith(edges) for cell in spanning):
        return len(widths) == 1 and len(lines) > 1  # Each quote was a cell by itself.
    return len(widths) == 1 and widths != {0} and len(lines) > 4


def _longest(cells: pa.StringArray) -> int:
    return pc.max(pc.binary_length(cells)).as_py() or 0


def _is_plain(cells: pa.StringArray) -> bool:
    """Arrow is lax about quotes: a stray one would swallow rows, or stay in a padded cell."""
    if cells.nbytes > MAX_CELL_CHARACTERS and _longest(cells) > MAX_CELL_CHARACTERS:
        return False
    return not holds(cells, b"\n", b"\r", b' "')


def _find_separator(lines: list[str], expected: Expected) -> str:
    keys = {name_key(name) for name in expected}
    if len(keys) == 1 and any(name_key(line.strip('"\r\n')) in keys for line in lines):
        return ONE_COLUMN

    lines = [line.strip("\r\n") for line in lines if line.strip()]

    def merit(separator: str) -> tuple[int, int]:
        texts = [line.strip() for line in lines] if separator == " " else lines
        try:
            rows = list(csv.reader(texts, delimiter=separator, skipinitialspace=True))
        except csv.Error:
            return 0, 0
        widths = Counter(len(row) for row in rows if len(row) > 1)
        split = sum(widths.values())
        return (split, max(widths.values())) if split > len(rows) / 3 else (0, 0)

    # Splitting every row, the header too, counts for more than splitting them evenly.
    best = max(SEPARATORS, key=lambda separator: sum(merit(separator)))
    if any(merit(best)):
        return best
    # Spaces must split evenly: all rows but one, or but the titles and notes around a table.
    return " " if merit(" ")[1] >= min(len(lines) - 1, max(3, 0.6 * len(lines))) > 0 else ","
