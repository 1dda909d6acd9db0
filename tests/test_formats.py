"""Typed formats, and what a schema stored at fit makes of a later input."""

import gzip
import json
import sqlite3
import zipfile
from contextlib import closing
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import columns, read, typed
from pyarrow import feather

from tabfit import TabfitError
from tabfit.predictor.writers import CSV
from tabfit.reading.formats import open_file
from tabfit.reading.frames import Frame, as_frame
from tabfit.reading.parser import ColumnParser
from tabfit.settings.schema import ReadingSettings
from tabfit.table.summary import as_records


def later(training, X, **changes):
    """Column `x` of a later input, as read by the schema of the training cells."""
    schema = typed({"x": training}).schema.model_copy(update=changes)
    source = open_file(X, ReadingSettings()) if isinstance(X, Path) else Frame(as_frame({"x": X}))
    ((_, rows),) = ColumnParser(source, schema, ReadingSettings(), schema.columns).batches()
    return [record["x"] for record in as_records(rows, schema.columns)]


def workbook(rows, number_format="General", merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell in book.active["A"][1:]:
        cell.number_format = number_format
    for region in merged:
        book.active.merge_cells(region)
    book.save("t.xlsx")
    return Path("t.xlsx")


PERCENTAGES = [f"{n}%" for n in range(21)]


@pytest.mark.parametrize("training", [PERCENTAGES, np.linspace(0, 0.2), np.linspace(0, 2.5)])
def test_a_percentage_has_one_scale_however_it_is_saved(training):
    for number_format in ("0%", "0.0 %"):
        assert later(training, workbook([["x"], [0.1], [1.5]], number_format)) == [0.1, 1.5]
    assert later(training, ["10%", "150 %"]) == later(training, [0.1, 1.5]) == [0.1, 1.5]
    assert later(training, ["1%"]) == [0.01]


def test_bare_percentage_points_are_told_by_their_size():
    assert later(PERCENTAGES, [10, 0.5, 20]) == [0.1, 0.005, 0.2]
    points = np.linspace(0, 20)
    assert later(points, ["10%"]) == later(points, workbook([["x"], [0.1]], "0%")) == [10]
    assert later(points, workbook([["x"], [10]], '0"%"')) == [10]


def test_a_schema_of_version_1_reads_as_it_did():
    assert later(PERCENTAGES, ["10%", "20"], version=1) == [10, 20]
    assert later([0.1, 0.2], ["10%"], version=1) == [0.1]
    assert later([0.5, 1.5], workbook([["x"], [1.2]], "0%"), version=1) == [1.2]
    assert later([1.5, 90], [timedelta(minutes=1)], version=1) == [60]
    stamps = ["2031-07-03 08:15:01.5", "2031-07-04"]
    assert later(stamps, stamps, version=1)[0] == "2031-07-03 08:15:01"


LENGTHS = [timedelta(hours=9, minutes=15), timedelta(hours=30, minutes=45)]


@pytest.mark.parametrize("training", [LENGTHS, ["9:15", "30:45"], ["9:15", "10:00"]])
def test_a_duration_is_hours_however_it_is_saved(training):
    book = workbook([["x"], *([length] for length in LENGTHS)], "[h]:mm")
    texts = ["9:15:00", "30:45"], ["0 days 09:15:00", "1 days 06:45:00"]
    for X in (LENGTHS, book, *texts):
        assert later(training, X) == [9.25, 30.75]
    assert columns(read(None, name=book))["x"] == [9.25, 30.75]


def test_a_duration_that_is_written_beside_a_prediction_reads_back():
    CSV.write([CSV.encode(pa.table({"x": LENGTHS, "y": [1, 2]}))], Path("table.csv"))
    assert columns(read(None))["x"] == [9.25, 30.75]


def test_the_century_is_settled_at_fit():
    assert later(["05-Mar-38", "05-Mar-52", "17-Dec-94"], ["01-Jan-45"]) == ["1945-01-01"]
    assert later(["1935-01-01", "2001-01-01"], ["01-Jan-45"]) == ["1945-01-01"]
    assert later(["2031-01-01", "2060-01-01"], ["01-Jan-55"]) == ["2055-01-01"]


NOONS = pd.DatetimeIndex(["2031-01-15 12:00", "2031-07-15 12:00"]).tz_localize("America/Denver")


def test_times_are_converted_to_the_zone_that_training_shared():
    in_utc = NOONS.tz_convert("UTC")
    spelt = ["2031-01-15T19:00:00Z", "2031-07-15 20:00 +0200"]
    for X in (in_utc, spelt, NOONS.tz_localize(None), [NOONS[0], in_utc[1]]):
        assert later(NOONS, X) == ["2031-01-15 12:00:00", "2031-07-15 12:00:00"]
    india = ["2031-01-15 10:00+05:30", None, "2031-01-16 10:00+05:30"]
    assert later(india, in_utc) == ["2031-01-16 00:30:00", "2031-07-15 23:30:00"]


@pytest.mark.parametrize("training", [NOONS.astype(str), NOONS.tz_localize(None)])
def test_without_one_shared_zone_the_clock_counts_as_written(training):
    assert later(training, NOONS.tz_convert("UTC"))[0] == "2031-01-15 19:00:00"


def test_fractions_of_a_second_are_kept():
    times = pd.date_range("2031-07-13 08:00", periods=30, freq="100ms", unit="ns")
    expected = (times.asi8 // 10**8 / 10).tolist()
    for frame in (
        {"timestamp": times},
        {"timestamp": times.strftime("%Y-%m-%d %H:%M:%S.%f")},
        {"timestamp": times.strftime("%d.%m.%Y %H:%M:%S,%f")},
        {"timestamp": times.asi8 // 10**6},
        {"day": times.normalize(), "time": times.strftime("%H:%M:%S.%f")},
    ):
        table = typed(frame)
        name = table.schema.datetimes[0].name
        assert table.columns(name).values[name].tolist() == expected
    assert columns(typed({"t": times}))["t"][1] == "2031-07-13 08:00:00.1"


def test_merged_cells_are_filled():
    rows = [["A title"], ["region", "sales", None], [None, "q1", "q2"]]
    rows += [[{0: "north", 15: "south"}.get(n), n + 0.5, n % 2] for n in range(20)]
    book = workbook(rows, merged=["A1:C1", "A2:A3", "B2:C2", "A4:A18", "A19:A23"])
    found = columns(read(None, name=book))
    assert found["region"] == ["north"] * 15 + ["south"] * 5
    assert found["q1"][-1] == 19.5


def test_the_sheet_with_the_target_is_taken():
    book = openpyxl.load_workbook(workbook([["a", "y"], [1, 2], [3, 4]]))
    book.create_sheet("Read me", 0).append(["Figures for 2031"])
    book.save("t.xlsx")
    assert columns(read(None, name="t.xlsx", target="y"))["y"] == [2, 4]
    with pytest.raises(TabfitError, match="Choose a sheet"):
        read(None, name="t.xlsx")


def test_keys_of_records_may_differ_in_case():
    records = [{"area": 1, "Zone": "a"}, {"AREA": 2, "zone ": "b"}]
    expected = {"area": [1, 2], "Zone": ["a", "b"]}
    assert columns(read("\n".join(map(json.dumps, records)), name="t.jsonl")) == expected
    assert columns(typed(records)) == expected
    assert columns(typed([{"a": 1, "A": 2}, {"a": 3, "A": 4}])) == {"a": [1, 3], "A": [2, 4]}


def test_narrow_floats_and_decimals_match_their_spelling():
    narrow = np.array([0.5, -999.9, 2], np.float32)
    for values in (narrow, narrow.astype(float)):
        assert columns(typed({"x": values}, "data.missing=[-999.9]"))["x"] == [0.5, None, 2]
    for X in (np.array([0.7], np.float32), [Decimal("0.70")], ["0.7"], [0.7]):
        assert later(pd.Categorical([0.7, 0.3]), X) == ["0.7"]


@pytest.mark.parametrize("name", ["t.parquet", "t.feather"])
def test_pandas_types_survive_a_file(name):
    frame = pd.DataFrame(
        {
            "month": pd.PeriodIndex(["2031-07", None, "2031-09"], freq="M"),
            "grade": pd.Categorical([3, 1, 3]),
        },
        pd.date_range("2031-01-01", periods=3),
    )
    getattr(frame, f"to_{name[2:]}")(name)
    assert columns(read(None, name=name)) == {
        "month": ["2031-07-01", None, "2031-09-01"],
        "grade": ["3", "1", "3"],
        "date": ["2031-01-01", "2031-01-02", "2031-01-03"],
    }


def test_sparks_last_day_is_missing():
    table = pa.table({"until": [datetime(2031, 7, 3), datetime(9999, 12, 31)]})
    pq.write_table(table, "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert columns(read(None, name="t.parquet")) == {"until": ["2031-07-03", None]}


def test_a_database_is_named_as_one():
    with closing(sqlite3.connect("t.data")) as database:
        database.execute("create table t (a)")
    with pytest.raises(TabfitError, match="is a SQLite database"):
        read(None, name="t.data")


def repeated_text(rows=30_000):
    codes = pa.array(np.zeros(rows, np.int32))
    return pa.table({"text": pa.DictionaryArray.from_arrays(codes, ["x" * 100_000])})


def packed(start, repeated, name="t.csv.gz"):
    """Gigabytes, from gzip members that are each compressed once."""
    Path(name).write_bytes(gzip.compress(start) + gzip.compress(repeated * 2**22) * 1000)


def workbook_of_repeated_text():
    text = "x" * 30_000
    with zipfile.ZipFile("t.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", f"<sst><si><t>{text}</t></si></sst>")
        archive.writestr("xl/workbook.xml", '<w xmlns:r="r"><sheet name="s" r:id="a"/></w>')
        archive.writestr("xl/_rels/workbook.xml.rels", '<r><l Id="a" Target="s.xml"/></r>')
        cells = (f'<c r="A{row}" t="s"><v>0</v></c>' for row in range(1, 30_000))
        archive.writestr("xl/s.xml", "".join(cells))


def workbook_with_a_far_cell():
    book = openpyxl.load_workbook(workbook([["a", "b"], [1, 2]]))
    book.active["Z1048576"] = 1
    book.save("t.xlsx")


TOO_LARGE = {
    "parquet": lambda: pq.write_table(repeated_text(3000), "t.parquet", store_schema=False),
    "parquet of a dictionary": lambda: pq.write_table(repeated_text(), "t.parquet"),
    "feather": lambda: feather.write_feather(repeated_text(), "t.feather"),
    "one line": lambda: packed(b"a,b\n", b"x"),
    "one line after an accent": lambda: packed("ä,b\n".encode() + b"1,2\n" * 50_000, b"x"),
    "blank lines": lambda: packed(b"", b"\n"),
    "blank lines after an accent": lambda: packed("ä,b\n1,2\n".encode(), b"\n"),
    "json": lambda: packed(b"", b" ", "t.jsonl.gz"),
    "far cell": workbook_with_a_far_cell,
    "shared text": workbook_of_repeated_text,
}


@pytest.mark.parametrize("kind", TOO_LARGE)
def test_a_small_file_that_unpacks_to_gigabytes_is_refused(kind):
    TOO_LARGE[kind]()
    (path,) = Path().glob("t.*")
    with pytest.raises(TabfitError, match="tabfit's limit"):
        read(None, name=path)
