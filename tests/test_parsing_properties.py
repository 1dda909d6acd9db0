from contextlib import suppress
from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tabfit.reading.dates import parse_dates
from tabfit.reading.numbers import DECIMAL_PROOFS, parse_number, plain_numbers
from tabfit.reading.text import CellError, as_text, category_key

amounts = st.decimals(-(10**9), 10**9, places=2)
number_like = st.text("0123456789.,-+eE $%()'", max_size=10)


@given(
    amounts,
    st.sampled_from([("", "."), (",", "."), (".", ","), (" ", ","), ("'", ".")]),
    st.sampled_from(["{}", "${}", "{} €", "{}%"]),
)
def test_numbers_round_trip(amount, marks, frame):
    text = f"{amount:,}".translate({ord(","): marks[0], ord("."): marks[1]})
    assert parse_number(frame.format(text), marks[1]).value == float(amount)
    assert [mark for mark, proof in DECIMAL_PROOFS.items() if proof.search(text)] == [marks[1]]


@given(number_like, st.sampled_from(".,"))
def test_the_fast_and_the_careful_parser_agree(text, mark):
    fast, careful = plain_numbers(pa.array([text]), mark), parse_number(text, mark)
    if fast is not None and careful is not None:
        assert fast[0] == pytest.approx(careful.value, nan_ok=True)


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_native_float_reads_one_way_only(value):
    assert parse_number(as_text(value), ".").value == value
    other = parse_number(as_text(value), ",")
    assert other is None or other.value == value


@given(
    st.datetimes(datetime(1970, 1, 1), datetime(2068, 1, 1)),
    st.sampled_from(
        [
            "%Y-%m-%dT%H:%M:%S+05:30",
            "%d/%m/%Y %H:%M:%S",
            "%m/%d/%y %I:%M:%S %p",
            "%d %B %Y, %H:%M:%S.%f",
            "%Y%m%dT%H%M%S",
        ]
    ),
)
def test_dates_round_trip(moment, form):
    (seconds,) = parse_dates(pa.array([moment.strftime(form)]), lambda: form.startswith("%d"), ())
    assert seconds == np.datetime64(moment, "s").astype(int)


@given(st.text(max_size=12) | st.text("0123456789-/.: TZ+janpm", max_size=22))
def test_any_text_is_a_date_or_a_named_error(text):
    with suppress(CellError):
        assert not np.isinf(parse_dates(pa.array([text]), lambda: True, ())).any()


@given(st.text(st.characters(categories=["Ll", "Nd"], max_codepoint=0xF6), min_size=1, max_size=8))
def test_a_category_ignores_case_and_padding(text):
    assert category_key(f" {text.upper()}\u00a0") == category_key(text)
