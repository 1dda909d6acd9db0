"""Numbers as people write them: decimal commas, thousands marks, currencies, units."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabfit.reading.text import MISSING_VALUES, CellError, distinct, fold, holds

CURRENCY = r"(?:us|[rca])?\$|[€£¥₹₩₽₺₪฿]|usd|eur|gbp|chf"
SIGN = re.compile(rf"%|{CURRENCY}")
_NUMBER = re.compile(
    rf"""(?P<open>\()? (?P<sign>[-+])? [ ]? (?P<currency>{CURRENCY})? [ ]? (?P<inner_sign>[-+])?
    (?P<digits>[.,]?\d(?:[\d.,' ]*\d)?[.,]?) (?P<exponent>e[-+]?\d{{1,4}})? (?P<minus>-)?
    (?P<unit>[ ]?(?:{SIGN.pattern}|°[cf]?) | [ ][^\W\d][^\s()]{{0,7}} | [a-z]{{1,3}})?
    (?(open)\))""",
    re.VERBOSE | re.ASCII,
)
_OTHER_MARK = {".": ",", ",": "."}
_INFINITE = re.compile(r"[-+]?(inf|infinity|∞)")
_COMMON_BLANKS = pa.array(["NA", "N/A", "?", "null", "NULL", "#N/A"])


def _digits_pattern(mark: str) -> re.Pattern[str]:
    between = f"[{_OTHER_MARK[mark]}' ]"
    grouped = rf"[1-9]\d{{0,2}}(?:{between}\d{{3}})+|[1-9]\d?(?:{between}\d\d)+{between}\d{{3}}"
    return re.compile(rf"(?:\d*|{grouped})(?:[{mark}]\d*)?")


def _proof_pattern(mark: str) -> re.Pattern[str]:
    this, other = f"[{mark}]", f"[{_OTHER_MARK[mark]}]"
    no_group_after = rf"{this}(?:\d\d?(?![\d.,])|\d{{4}}|\d+[eE][-+\d])"
    no_group_before = rf"(?:(?<![\d.,])0|^-?|\d{{4}}|\d[^\d\n{mark}]\d{{3}}){this}\d+(?![\d.,])"
    other_mark_twice = rf"{other}\d{{2,3}}{other}\d{{3}}"
    return re.compile(f"{no_group_after}|{no_group_before}|{other_mark_twice}", re.MULTILINE)


_DIGITS = {mark: _digits_pattern(mark) for mark in ".,"}
DECIMAL_PROOFS = {mark: _proof_pattern(mark) for mark in ".,"}
EITHER_MARK = re.compile(r"^.*\d[.,]\d{3}.*$", re.MULTILINE)


class Number(NamedTuple):
    value: float
    unit: str


def parse_number(text: str, decimal: str) -> Number | None:
    """One cell, or None if it is no number when `decimal` is the decimal mark."""
    text = fold(text)
    if text in MISSING_VALUES or _INFINITE.fullmatch(text):
        return Number(math.nan, "")
    match = _NUMBER.fullmatch(text)
    if not match or not _DIGITS[decimal].fullmatch(match["digits"]):
        return None
    if match["exponent"] and _OTHER_MARK[decimal] in match["digits"]:
        return None  # A mantissa has no thousands.
    signs = [match[group] for group in ("open", "sign", "inner_sign", "minus") if match[group]]
    if len(signs) > 1 or (match["currency"] and match["unit"]):
        return None
    digits = re.sub(rf"[^\d{decimal}]", "", match["digits"]).replace(",", ".")
    value = float(digits + (match["exponent"] or ""))
    unit = match["currency"] or (match["unit"] or "").strip()
    return Number(-value if signs and signs != ["+"] else value, unit)


def parse_either_way(text: str) -> Number | None:
    return parse_number(text, ".") or parse_number(text, ",")


def plain_numbers(cells: pa.StringArray, decimal: str) -> np.ndarray | None:
    """The column at Arrow's speed, if it holds nothing but bare numbers and blanks."""
    if holds(cells, b"." if decimal == "," else b","):
        return None
    if decimal == ",":
        cells = pc.replace_substring(cells, ",", ".")
    if (empty := pc.equal(pc.binary_length(cells), 0)).true_count:
        cells = pc.if_else(empty, None, cells)
    if (values := _cast(cells)) is None and (blank := pc.is_in(cells, _COMMON_BLANKS)).true_count:
        return _cast(pc.if_else(blank, None, cells))
    return values


def _cast(cells: pa.StringArray) -> np.ndarray | None:
    with suppress(pa.ArrowInvalid):
        if len(cells) > 200:
            cells[:200].cast(pa.float64())  # Failing on a whole column is slow.
        return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return None


def parse_numbers(
    cells: pa.StringArray,
    decimal: str,
    words: Mapping[str, float],
    in_column_unit: Callable[[Number], float | None],
) -> np.ndarray:
    """`words` gives the value of cells that are no numbers, such as the user's word for missing."""
    if (values := plain_numbers(cells, decimal)) is not None:
        return values

    def parse(text: str) -> float:
        if words and fold(text) in words:
            return words[fold(text)]
        number = parse_number(text, decimal)
        value = number and in_column_unit(number)
        if value is None:
            problem = "is not a number" if number is None else "has another unit than the column"
            if number is None and parse_either_way(text):
                problem = f"is not a number when the decimal mark (data.decimal) is {decimal!r}"
            raise CellError(text, problem)
        return value

    return map_distinct(cells, parse)


def map_distinct(cells: pa.StringArray, parse: Callable[[str], float]) -> np.ndarray:
    """Parse each distinct text once."""
    codes, texts = distinct(cells)
    return np.array([parse(text or "") for text in texts.to_pylist()], dtype=np.float64)[codes]
