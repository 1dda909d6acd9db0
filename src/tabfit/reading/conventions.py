"""Settling what one cell cannot: the decimal mark, the order of day and month, percent or share.

A setting comes first, then proof in the column, then proof elsewhere in the file or its
folder, then what the model stored at fit. If none of them tells, the user is asked.
"""

import re
from collections import ChainMap
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from tabfit.reading.dates import EITHER_ORDER, ORDER_PROOFS
from tabfit.reading.numbers import CURRENCY, DECIMAL_PROOFS, EITHER_MARK, parse_number
from tabfit.reading.schema import Column, Kind, Schema
from tabfit.reading.source import Cells, Source
from tabfit.reading.text import CellError, as_text, fold, holds
from tabfit.reading.turns import wait_for_turn
from tabfit.settings.schema import ReadingSettings

Answer = TypeVar("Answer")


class Conventions:
    """The conventions of one source, each settled when a cell first depends on it.

    Batches may be parsed at once, so each waits for those before it to settle anything.
    """

    def __init__(
        self,
        source: Source,
        schema: Schema,
        reading: ReadingSettings,
        columns: Sequence[Column],
        names: Mapping[str, str],
    ) -> None:
        """`columns` are those that are read, and `names` has their names in this source."""
        self._source, self._schema, self._reading = source, schema, reading
        self._columns, self._names = columns, names
        self.decimals: dict[str, str] = {}
        self.orders: dict[str, bool] = {}
        self._proven: dict[Kind, dict[Any, str]] = {}
        self._in_points: dict[str, bool] = {}
        self._folder: Conventions | None = None
        self._parts: list[Conventions] = []
        self._proven_by_parts: dict[tuple[Kind, str | None], dict[Any, str]] = {}

    def parts(self) -> list["Conventions"]:
        """Those of each file of the source."""
        for source in self._source.parts[len(self._parts) :]:
            part = Conventions(source, self._schema, self._reading, self._columns, self._names)
            part._folder = self
            self._parts.append(part)
        return self._parts

    def decimal(self, name: str, batch: Cells, counts_thousands: bool) -> str:
        if settled := self.decimals.get(name):
            return settled
        cells, given = batch[name], self._reading.decimal
        if not holds(cells, b".", b",", "．".encode(), "，".encode()):
            return given or "."
        wait_for_turn()
        if settled := self.decimals.get(name):
            return settled
        mark = _proof(cells, DECIMAL_PROOFS)
        if given:
            # A column in which no cell can have the given mark was written by another program.
            marked = re.findall(r"^.*\d[.,]\d.*$", _joined(cells[:5000]), re.MULTILINE)
            mark = mark if mark and not any(parse_number(t, given) for t in marked) else given
        if mark is None:
            if not (doubtful := EITHER_MARK.search(_joined(cells))):
                return "."
            proven = self._file_proofs("number", batch, DECIMAL_PROOFS)
            if len(proven) > 1 and self._schema.decimal:
                proven = {self._schema.decimal: name}
            if len(proven) > 1:
                raise self._source.cell_error(
                    name,
                    doubtful[0],
                    f"could hold a decimal or a thousands mark, as {proven['.']!r} has decimal "
                    f"points and {proven[',']!r} decimal commas. Set data.decimal to . or ,",
                )
            mark = next(iter(proven), None)
            if mark is None and counts_thousands:
                mark = "." if "," in doubtful[0] else ","
            mark = mark or self._usual_decimal(name, doubtful[0], cells)
        self.decimals[name] = mark
        return mark

    def _usual_decimal(self, name: str, doubtful: str, cells: pa.StringArray) -> str:
        separator = self._source.separator
        if self._schema.decimal and separator in (self._schema.separator, None):
            return self._schema.decimal
        # 1.234 beside 987, as a price or between semicolons may well be a thousand and more.
        looks_whole = re.search(rf"^-?\d{{2,3}}$|{CURRENCY}", _joined(cells), re.MULTILINE)
        if "," not in doubtful and (separator == "," or (separator != ";" and not looks_whole)):
            return "."
        raise self._source.cell_error(
            name, doubtful, "could hold a decimal or a thousands mark. Set data.decimal to . or ,"
        )

    def day_first(self, name: str, fitted_name: str, batch: Cells) -> bool:
        if name not in self.orders:
            wait_for_turn()
        if name not in self.orders:
            order = self._reading.day_first
            if order is None:
                order = _proof(batch[name].unique(), ORDER_PROOFS)
            if order is None and len(proven := self._file_proofs("date", batch, ORDER_PROOFS)) == 1:
                (order,) = proven
            stored = self._schema.day_first.get(fitted_name)
            if order is None:
                order = stored
            elif stored not in (None, order):
                first = "day" if order else "month"
                self._source.notes[f"order {name}"] = (
                    f"Unlike in training, {name!r} is read {first} first."
                )
            self.orders[name] = self._usual_order(name, batch[name]) if order is None else order
        return self.orders[name]

    def _usual_order(self, name: str, cells: pa.StringArray) -> bool:
        doubtful = EITHER_ORDER.search(_joined(cells.unique()))
        if not doubtful or re.match(r"\d+\.", doubtful[0]):
            return True  # Dates with points are written day first.
        raise self._source.cell_error(
            name, doubtful[0], "could be day or month first. Set data.day_first to true or false."
        )

    def _file_proofs(
        self, kind: Kind, batch: Cells, proofs: Mapping[Answer, re.Pattern[str]]
    ) -> dict[Answer, str]:
        """Each answer that a column proves, with that column: here, or else in the other files."""
        proven = self._first_proofs(kind, [batch], proofs)
        if proven or not self._folder:
            return proven
        # Another separator is the sign of another program.
        known, key = self._folder._proven_by_parts, (kind, self._source.separator)
        if key not in known:
            alike = (part for part in self._folder._parts if part._source.separator == key[1])
            known[key] = dict(ChainMap(*(part._first_proofs(kind, [], proofs) for part in alike)))
        return known[key]

    def _first_proofs(
        self, kind: Kind, batches: list[Cells], proofs: Mapping[Answer, re.Pattern[str]]
    ) -> dict[Answer, str]:
        """Those of the first batch that has any, among these and then the source's."""
        if kind not in self._proven:
            names = [self._names[column.name] for column in self._columns if column.kind == kind]
            for cells in chain(batches, self._source.batches()):
                texts = (name for name in names if isinstance(cells[name], pa.StringArray))
                proven = {_proof(cells[name], proofs): name for name in texts}
                proven.pop(None, None)
                self._proven[kind] = proven
                if proven:
                    break
        return self._proven.get(kind, {})

    def shares(
        self, column: Column, name: str, values: np.ndarray, has_sign: np.ndarray
    ) -> np.ndarray:
        """The numbers as written, on the column's scale: `12%` is 0.12, as in a spreadsheet.

        Where cells have a sign and training had none, or the reverse, 12 may stand for 12%. That
        is so if only then do they have the size of the training values.
        """
        if self._schema.version == 1:
            return self._percentages(column, values, has_sign)
        had_signs = column.unit == "%"
        odd = np.abs(values[has_sign != had_signs])
        odd = odd[odd > 0]
        if name not in self._in_points:
            wait_for_turn()
        if len(odd) and name not in self._in_points:
            typical = float(np.median(odd))
            is_large = typical > 5 * column.size
            in_points = is_large if had_signs else column.size > 3 and not is_large
            self._in_points[name] = in_points
            if in_points or (typical if had_signs else column.size) > 1:
                meaning = "12" if in_points else "0.12"
                self._source.notes[f"percent {name}"] = (
                    f"{name!r} is written both with and without % signs: {meaning} counts as 12%."
                )
        if self._in_points.get(name):
            return values / 100 if had_signs else values
        return np.where(has_sign, values / 100, values)

    def _percentages(self, column: Column, values: np.ndarray, has_sign: np.ndarray) -> np.ndarray:
        """As a schema of version 1 has them: `12%` is 12, except in a column of bare shares."""
        if column.unit != "%":
            is_share = column.is_fraction or self._source.stores_shares
            return np.where(has_sign & is_share, values / 100, values)
        bare = np.nan_to_num(values[~has_sign])
        if not column.is_fraction and 0 < np.abs(bare).max(initial=0) <= 1:
            value = as_text(bare[bare != 0][0].item())
            raise CellError(value, "could be a share or a percentage, in a column of % signs")
        return values


def _joined(cells: pa.StringArray) -> str:
    text = "\n".join(cells.drop_null().to_pylist())
    return text if text.isascii() else "\n".join(map(fold, text.split("\n")))


def _proof(cells: pa.StringArray, proofs: Mapping[Answer, re.Pattern[str]]) -> Answer | None:
    """The answer that most cells prove, in the first stretch of cells that proves any."""
    if not holds(cells, *(mark.encode() for mark in ".,/-．，／–")):
        return None
    for stretch in (cells[:200], cells[200:]):
        text = _joined(stretch)
        votes = {answer: len(proof.findall(text)) for answer, proof in proofs.items()}
        if any(votes.values()):
            return max(votes, key=votes.__getitem__)
    return None
