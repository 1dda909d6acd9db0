"""Properties of the cell parsers. Each has a floor on how often it reaches its real assertion.

`pytest -s tests/test_parsing_properties.py` prints the shares.
"""

import math
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tabfit.reading.dates import in_zone, parse_dates
from tabfit.reading.durations import parse_duration
from tabfit.reading.numbers import DECIMAL_PROOFS, parse_number, plain_numbers
from tabfit.reading.text import CellError, as_text, category_key


def holds_for(*strategies, floor=1.0):
    """A property test. Its check returns whether it asserted, which `floor` of the cases must."""

    def decorate(check):
        def test():
            reached = []

            @settings(max_examples=150)
            @given(st.tuples(*strategies))
            def run(case):
                reached.append(bool(check(*case)))

            run()
            print(f"{check.__name__}: {sum(reached)} of {len(reached)} cases reach the assertion")
            assert sum(reached) >= floor * len(reached)

        return test

    return decorate


@st.composite
def damaged(draw, texts, pieces):
    """Valid spellings, of which some have a character added or replaced."""
    text = draw(texts)
    at = draw(st.integers(0, len(text)))
    slip = text[:at] + draw(st.sampled_from(pieces)) + text[at + draw(st.integers(0, 1)) :]
    return draw(st.sampled_from([text, slip]))


marks = st.sampled_from(".,")
floats = st.floats(allow_nan=False, allow_infinity=False)
bare_numbers = st.builds(
    format, st.floats(-1e12, 1e12), st.sampled_from(["", ".0f", ".3f", "+.2e", ".4E", "08.2f"])
)
times = st.datetimes(datetime(1950, 1, 1), datetime(2049, 12, 31))


def seconds_of(time):
    return pytest.approx((time - datetime(1970, 1, 1)).total_seconds(), rel=0, abs=1e-6)


@holds_for(
    st.decimals(-(10**9), 10**9, places=2),
    st.sampled_from([("", "."), (",", "."), (".", ","), (" ", ","), ("'", ".")]),
    st.sampled_from(["{}", "${}", "{} €", "{}%"]),
)
def test_numbers_round_trip(amount, marks, frame):
    text = f"{amount:,}".translate({ord(","): marks[0], ord("."): marks[1]})
    assert parse_number(frame.format(text), marks[1]).value == float(amount)
    assert [mark for mark, proof in DECIMAL_PROOFS.items() if proof.search(text)] == [marks[1]]
    return True


@holds_for(damaged(bare_numbers, "0123456789.,-+eE $%()'"), marks, floor=0.6)
def test_both_number_parsers_agree_with_python(text, mark):
    cell = text.translate({ord("."): ",", ord(","): "."}) if mark == "," else text
    if (fast := plain_numbers(pa.array([cell]), mark)) is None or not math.isfinite(fast[0]):
        return False
    assert fast[0] == parse_number(cell, mark).value == float(text)
    return True


@holds_for(floats | st.integers(-(10**6), 10**6).map(lambda number: number / 1000))
def test_a_native_float_reads_one_way_only(value):
    text = as_text(value)
    assert parse_number(text, ".").value == value
    assert parse_number(text, ",") == (None if "." in text else (value, ""))
    return True


@holds_for(
    times,
    st.sampled_from(
        [
            "%Y-%m-%dT%H:%M:%S+05:30",
            "%Y-%m-%d %H:%M:%S.%f",
            "%d/%m/%Y %H:%M:%S",
            "%m/%d/%y %I:%M:%S %p",
            "%d %B %Y, %H:%M:%S.%f",
            "%Y%m%dT%H%M%S",
            "%G-W%V-%uT%H:%M:%S",
        ]
    ),
)
def test_dates_round_trip(time, form):
    (seconds,) = parse_dates(pa.array([time.strftime(form)]), lambda: form.startswith("%d"), ())
    assert seconds == seconds_of(time if "%f" in form else time.replace(microsecond=0))
    return True


@holds_for(damaged(times.map(lambda t: f"{t:%Y-%m-%d %H:%M}"), "0123456789-/.: TZ+jp"), floor=0.5)
def test_a_damaged_date_is_what_python_reads_or_is_named(text):
    try:
        expected = datetime.strptime(text, "%Y-%m-%d %H:%M")
    except ValueError:
        expected = None
    is_valid = expected is not None and 1500 <= expected.year < 2500 and text[-2].isdigit()
    try:
        (seconds,) = parse_dates(pa.array([text]), lambda: True, ())
    except CellError:
        assert not is_valid
        return True
    assert seconds == seconds_of(expected) if is_valid else not math.isinf(seconds)
    return is_valid


@holds_for(st.datetimes(datetime(1971, 1, 1), datetime(2036, 1, 1)), st.integers(-48, 56))
def test_zones_convert_as_zoneinfo_does(time, quarters):
    instant, zone = time.replace(tzinfo=UTC), "America/Denver"
    cells = pa.array([instant.astimezone(timezone(timedelta(minutes=15 * quarters))).isoformat()])
    (seconds,) = in_zone(cells, parse_dates(cells, lambda: True, ()), zone)
    assert seconds == seconds_of(instant.astimezone(ZoneInfo(zone)).replace(tzinfo=None))
    return True


@holds_for(st.timedeltas(timedelta(days=-400), timedelta(days=400)))
def test_durations_round_trip(length):
    texts = [str(length), str(pd.Timedelta(length)), pd.Timedelta(abs(length)).isoformat()]
    expected = [length.total_seconds()] * 2 + [abs(length).total_seconds()]
    assert list(map(parse_duration, texts)) == pytest.approx(expected, rel=0, abs=1e-6)
    return True


@holds_for(
    st.text(st.characters(categories=["Ll", "Nd"], max_codepoint=0xF6), min_size=1, max_size=8),
    floor=0.9,
)
def test_a_category_ignores_case_and_padding(text):
    assert category_key(f" {text.upper()}\u00a0") == category_key(text)
    return category_key(text) != ""
