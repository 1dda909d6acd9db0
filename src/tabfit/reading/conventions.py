"""Settling what one cell cannot: the decimal mark, and the order of day and month.

A setting comes first, then proof in the column, then proof elsewhere in the file, then what
the model stored at fit. If none of them tells, the user is asked.
"""

import re
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import TypeVar

import pyarrow as pa

from tabfit.reading.dates import EITHER_ORDER, ORDER_PROOFS
from tabfit.reading.numbers import CURRENCY, DECIMAL_PROOFS, EITHER_MARK
from tabfit.reading.schema import Kind, Schema
from tabfit.reading.source import Cells, Source
from tabfit.reading.text import fold, holds
from tabfit.settings.schema import ReadingSettings

Answer = TypeVar("Answer")


class Conventions:
    def __init__(
        self, source: Source, schema: Schema, reading: ReadingSettings, kinds: Mapping[str, Kind]
    ) -> None:
        """`kinds` has the kind of each column that is read, by its name in this source."""
        self._source, self._schema, self._reading, self._kinds = source, schema, reading, kinds
        self.decimals: dict[str, str] = {}
        self.orders: dict[str, bool] = {}

    def decimal(self, name: str, batch: Cells, counts_thousands: bool) -> str:
        if settled := self._reading.decimal or self.decimals.get(name):
            return settled
        cells = batch[name]
        if not holds(cells, b".", b",", "．".encode(), "，".encode()):
            return "."
        mark = _proof([cells], DECIMAL_PROOFS)
        if mark is None:
            if not (doubtful := EITHER_MARK.search(_joined(cells))):
                return "."
            mark = self._file_proof("number", batch, DECIMAL_PROOFS)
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
            order = self._reading.day_first
            if order is None:
                order = _proof([batch[name].unique()], ORDER_PROOFS)
            if order is None:
                order = self._file_proof("date", batch, ORDER_PROOFS)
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

    def _file_proof(
        self, kind: Kind, batch: Cells, proofs: Mapping[Answer, re.Pattern[str]]
    ) -> Answer | None:
        names = [name for name, own in self._kinds.items() if own == kind]
        batches = chain([batch], self._source.batches())
        columns = (cells[name] for cells in batches for name in names)
        return _proof((column for column in columns if column.type == pa.string()), proofs)


def _joined(cells: pa.StringArray) -> str:
    text = "\n".join(cells.drop_null().to_pylist())
    return text if text.isascii() else "\n".join(map(fold, text.split("\n")))


def _proof(
    columns: Iterable[pa.StringArray], proofs: Mapping[Answer, re.Pattern[str]]
) -> Answer | None:
    """The answer that most cells prove, in the first stretch of cells that proves any."""
    for cells in columns:
        for stretch in (cells[:200], cells[200:]):
            text = _joined(stretch)
            votes = {answer: len(proof.findall(text)) for answer, proof in proofs.items()}
            if any(votes.values()):
                return max(votes, key=votes.__getitem__)
    return None
