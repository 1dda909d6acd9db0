import bz2
import gzip
import lzma
import unicodedata
import zipfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from helpers import columns, read

from tabfit import TabfitError
from tabfit.reading.formats import open_file
from tabfit.settings.schema import ReadingSettings


def clean(rows):
    lines = [
        f"2031-07-{day % 28 + 1:02},{['Süd', 'west', 'NA'][day % 3]},{1200.5 + day},{-day}"
        for day in range(rows)
    ]
    return "\n".join(["day,site,area,cost", *lines]) + "\n"


def each_line(change):
    return lambda text: "\n".join(map(change, text.splitlines())) + "\n"


def each_cell(column, change):
    def line(text):
        cells = text.split(",")
        return (
            ",".join([*cells[:column], change(cells[column]), *cells[column + 1 :]])
            if text[0] == "2"
            else text
        )

    return each_line(line)


def european(text):
    return text.replace(",", ";").replace(".5", ",5")


SAVED_DIFFERENTLY = {
    "windows-1252": lambda text: text.encode("cp1252"),
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace(",", "\t").encode("utf-16"),
    "decomposed accents": lambda text: unicodedata.normalize("NFD", text),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 3).replace("0\n", "0\r"),
    "pipes": lambda text: text.replace(",", "|"),
    "spaces": lambda text: text.replace(",", "   "),
    "sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "title": lambda text: "Costs, by site\n\n" + text,
    "padded title": lambda text: "Costs,,,\nExported,2031-08-01,,\n,,,\n" + text,
    "blank lines": lambda text: text.replace("\n", "\n\n", 4) + "   \n\n",
    "separator rows": lambda text: text.replace("\n", "\n,,,\n", 2) + ",,,\n",
    "trailing separator": each_line(lambda line: line + ","),
    "some trailing separators": lambda text: text.replace("5\n", "5,\n"),
    "quotes and padding": each_line(
        lambda line: ", ".join(f'"{cell}"' for cell in line.split(","))
    ),
    "units row": lambda text: text.replace("\n", "\n,,m²,EUR\n", 1),
    "dashes for units": lambda text: text.replace("\n", "\n,,-,-\n", 1),
    "two-row header": lambda text: "when,where,figures,figures\n" + text,
    "totals row": lambda text: text + "Total,,99999.5,-5\n",
    "average row": lambda text: text + "Average,,1210.5,-5\n",
    "statistics": lambda text: text + "\n,Total,1.5,-5\n,Mean,1.5,-5\n,Max,1.5,-5\n",
    "source": lambda text: text + "Source: own survey\n",
    "notes with separators": lambda text: text + "\nNotes: a, b\n* c, d, e, f, 2031\nAll is well\n",
    "row count": lambda text: text + "(20 rows)\n",
    "export date": lambda text: text + "\nExported,2031-08-01\n",
    "padded source": lambda text: text + ",,,\nCompiled by the office,,,\n",
    "total, then source": lambda text: text + "Total,,1.5,-5\nSource: own survey\n",
    "title above spaces": lambda text: "Costs of all the sites\n\n" + text.replace(",", " "),
    "title and source around spaces": lambda text: (
        "Costs\nby site\n" + text.replace(",", " ") + "Source: own survey\n"
    ),
    "letter case": each_cell(1, lambda cell: f" {cell.swapcase()} "),
    "decimal commas": european,
    "thousands points": lambda text: european(text).replace(";1", ";1."),
    "thousands spaces": lambda text: european(text).replace(";1", ";1\u202f"),
    "thousands commas": each_cell(2, lambda cell: f'"{float(cell):,}"'),
    "currency": each_cell(2, lambda cell: f"${cell}"),
    "percent": each_cell(2, lambda cell: f"{100 * float(cell):.0f} %"),
    "units": each_cell(2, lambda cell: f"{cell} kg"),
    "accountants' negatives": each_cell(
        3, lambda cell: f"({cell[1:]})" if cell[0] == "-" else cell
    ),
    "minus signs": each_cell(3, lambda cell: cell.replace("-", "−")),
    **{
        f"dates as {form}": each_cell(0, lambda cell, form=form: f'"{pd.Timestamp(cell):{form}}"')
        for form in (
            "%d/%m/%Y",
            "%m/%d/%y",
            "%d.%m.%Y",
            "%d-%b-%y",
            "%A, %B %d, %Y",
            "%Y%m%dT000000",
            "%Y/%m/%d 12:00 AM",
        )
    },
}


@pytest.mark.parametrize("rows", [20, 200], ids=["csv module", "arrow"])
@pytest.mark.parametrize("way", SAVED_DIFFERENTLY)
def test_reads_like_the_clean_file(way, rows):
    expected = columns(read(clean(rows)))
    assert [values[1] for values in expected.values()] == ["2031-07-02", "west", 1201.5, -1]
    found = columns(read(SAVED_DIFFERENTLY[way](clean(rows))))
    if way == "letter case":  # Shown as written; `test_estimator` has the same answers for both.
        found["site"] = [site.swapcase() for site in found["site"]]
    assert found == expected


def test_other_formats():
    text = clean(30)
    expected = columns(read(text))
    for suffix, module in (("gz", gzip), ("bz2", bz2), ("XZ", lzma)):
        assert columns(read(module.compress(text.encode()), name=f"t.csv.{suffix}")) == expected
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.writestr("t.csv", text)
    frame = pd.read_csv("table.csv", keep_default_na=False)
    frame.to_json("t.jsonl", orient="records", lines=True)
    frame.to_json("t.json", orient="records", indent=1)
    frame["day"] = pd.to_datetime(frame["day"])
    frame.to_parquet("t.parquet")
    frame.to_feather("t.feather")
    with pa.output_stream("t.csv.zst") as file:
        file.write(text.encode())
    frame.to_excel("t.xlsx", index=False, startrow=2, startcol=1)
    for name in ("t.zip", "t.jsonl", "t.json", "t.parquet", "t.feather", "t.csv.zst", "t.xlsx"):
        assert columns(read(None, name=name)) == expected, name


def test_an_accent_far_into_a_windows_file():
    text = "site,n\n" + "west,1\neast,2\n" * 20_000 + "Süd,3\n"
    assert columns(read(text.encode("cp1252")))["site"][-1] == "Süd"


def test_mixed_times_offsets_and_sentinels():
    cells = [
        "2031-07-03",
        "2031-07-04 08:15",
        "2031-07-05T23:00:00+02:00",
        "2031-07-06T01:00:00Z",
        "9999-12-31",
    ]
    found = columns(read("t,y\n" + "".join(f"{cell},{at}\n" for at, cell in enumerate(cells))))["t"]
    assert found == [
        "2031-07-03",
        "2031-07-04 08:15:00",
        "2031-07-05 23:00:00",
        "2031-07-06 01:00:00",
        None,
    ]


def test_missing_values_depend_on_the_kind():
    found = columns(
        read("market,depot,n\nNA,007,NA\nEU,07,?\n,7,#N/A\nEU,7,2\nEU,7,-inf\nEU,7,3\n")
    )
    assert found["market"][:3] == ["NA", "EU", None]
    assert found["depot"][:3] == ["007", "07", "7"]
    assert found["n"] == [None, None, None, 2, None, 3]


def test_the_rest_of_the_file_settles_a_mark():
    assert columns(read("kg;cost\n2,5;9,75\n4,0;2.480,10\n")) == {
        "kg": [2.5, 4],
        "cost": [9.75, 2480.1],
    }
    assert columns(read("a;b\n1,234;2,5\n5,678;3\n"))["a"] == [1.234, 5.678]
    assert columns(read("a;b\n1,;2\n2,5;3\nn.a.;4\n"))["a"] == [1, 2.5, None]
    assert columns(read("a;b\n1,018,232;2\n5,678;3\n"))["a"] == [1_018_232, 5678]
    assert columns(read("a;b\n1,234;2.5\n5,678;3\n"))["a"] == [1234, 5678]
    assert columns(read("a;b\n1,234;2\n5,678;3\n", "data.decimal=,"))["a"] == [1.234, 5.678]


def test_total_can_be_a_category():
    assert columns(read("sex,n\nmale,1\nTotal,3\nmale,2\nTotal,5\n"))["n"] == [1, 3, 2, 5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "d,y\n03/07/2031,1\n04/07/2031,2\n",
            "line 2, column 'd': '03/07/2031' could be day or month first. Set data.day_first",
        ),
        ("d,y\n23/07/2031,1\n24/07/2031,1\n07/25/2031,2\n", "line 4, column 'd'"),
        ("a;b\n1,234;2\n5,678;3\n", "data.decimal"),
        ("a;b\n987;2\n5.678;3\n", "data.decimal"),
        (
            "rooms,area,rent\n2,48,700,\n3,71,950,1\n4,80,990\n5,90,999\n",
            "line 3 has 4 values (surplus: '1')",
        ),
        ("rooms,area,rent\n2,48,700\n3,71\n4,80,990\n", "line 3 has 2 values"),
        ("area,area,rent\n1,2,3\n", "more than one column named 'area'"),
        ("n,y\n70,1\n\neighty,2\n90,3\n95,4\n", "line 4, column 'n': 'eighty' is not a number"),
        ("n,y\neighty,1\n70,2\n90,3\n95,4\n", "line 2, column 'n': 'eighty'"),
        (
            "n,y\n" + "".join(f"{n},1\n" for n in range(100, 400)) + "5k,2\n",
            "'5k' has another unit",
        ),
        ("M,0.4,15\nF,0.5,7\nM,0.3,9\n", "seems to have no header"),
        ("y,note\n" + "1,a\n" * 200 + '2,"open\n3,b\n', "line 202 has a quote"),
        ("y,note\n1," + "x" * 1_100_000, "tabfit's limit"),
        (",".join(f"c{n}" for n in range(10_001)) + "\n", "tabfit's limit"),
        ("d,y\n" + "".join(f"21-01-{day:02},1\n" for day in range(1, 32)), "four digits"),
        ("n,y\nten,a\n1,b\n2,a\n3,a\n", "'ten' is not a number"),
        ("a;b;c\n1.225e+006;4,5;5.420\n2.5e+006;3,5;770\n", "'a' has decimal points and 'b'"),
        ("a,b,c\n13/01/2031,01/13/2031,03/07/2031\n", "day_first"),
        ("d,y\n" + "".join(f"05-Mar-{year:02},1\n" for year in range(100)), "four digits"),
        ("geo\t2020\t2021\nR1\t101\tx\nR2\t1\t2\nR3\t3\t4\nR4\t5\t6\n", "data.header=true"),
        ("a,b,c\n1,2,3\nSee below\n4,5,6\n", "line 3 has 1 value"),
        ("a,b,c\n1,2,3\n4,5,\n7,8\n", "line 4 has 2 values"),
        *(
            (
                "n,s,y\n1,a,2\n"
                + f"2,{opens},3\n"
                + "3,b,4\n" * between
                + f"4,{closes},5\n5,c,6\n",
                "line 3 has a quote",
            )
            for opens, closes, between in (('"', '"', 0), ('"', '"', 200), ('"a', '12"', 50))
        ),
        ("a,b,c\n1,2,3\n4,5,6\n\nSecond table\n7,8\n", "line 5 has 1 value"),
        ("a,b\n", "no rows"),
        ("", "is empty"),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_ambiguous_or_broken_is_named(content, message):
    with pytest.raises(TabfitError) as error:
        read(content)
    assert message in str(error.value)


@pytest.mark.parametrize(
    "name",
    ["t.csv.gz", "t.csv.bz2", "t.csv.zst", "t.feather", "t.parquet", "t.xlsx", "t.zip", "t.jsonl"],
)
def test_a_damaged_file_is_named(name):
    with pytest.raises(TabfitError, match=name):
        read("a,b\n1,2\n", name=name)


def test_settings_for_what_cannot_be_seen():
    assert columns(read("M,0.4\nF,0.5\n", "data.columns=[sex,size]")) == {
        "sex": ["M", "F"],
        "size": [0.4, 0.5],
    }
    assert columns(read("город,n\nОмск,1\nТула,2\n".encode("cp1251"), "data.encoding=cp1251"))[
        "город"
    ] == ["Омск", "Тула"]
    text = "a;b\n" + "".join(f"{n},5;1\n-200,0;2\n" for n in range(20))
    assert "data.missing=[-200]" in read(text).notes[0]
    assert columns(read(text, "data.missing=[-200]"))["a"][:2] == [0.5, None]


def test_too_many_rows_are_refused_before_they_are_read():
    with Path("table.csv").open("wb") as file:
        file.write("é,b\n".encode() + b"1,2\n" * 50_000)
        file.truncate(2**31)  # Sparse, so it takes no room.
    with pytest.raises(TabfitError, match="200,000,000 rows"):
        read(None)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("12% 40% 0.12 150%", [0.12, 0.4, 0.12, 1.5]),
        ("12% 40 0 7%", [0.12, 0.4, 0, 0.07]),
        (
            "05-Mar-50 01-Jan-68 01-Jan-72 17-Dec-94",
            ["1950-03-05", "1968-01-01", "1972-01-01", "1994-12-17"],
        ),
        (
            "13/01/38 13/01/49 13/01/55 13/01/04",
            ["1938-01-13", "1949-01-13", "1955-01-13", "2004-01-13"],
        ),
        ("13/01/85 13/01/31", ["1985-01-13", "2031-01-13"]),
        (
            "2019-W02 2020-W01 2020W53 2019-W02-3",
            ["2019-01-07", "2019-12-30", "2020-12-28", "2019-01-09"],
        ),
        (
            "2019M02 2019-Q3 2019-S2 KW2/2019",
            ["2019-02-01", "2019-07-01", "2019-07-01", "2019-01-07"],
        ),
        ("44:45 38:30 120:15 -0:30", [44.75, 38.5, 120.25, -0.5]),
        ("45:00 30:00 1:30:00", [0.75, 0.5, 1.5]),
        ("1:30.0 0:04.5", [0.025, 0.00125]),
        ("PT1H30M P1DT45M 2h15min", [1.5, 24.75, 2.25]),
        ("05-Mrz-31 3.Oktober.2031 14-juil.-31", ["2031-03-05", "2031-10-03", "2031-07-14"]),
        ("1 : 3", [1, None, 3]),
    ],
)
def test_a_column_of_cells(cells, values):
    text = "x,y\n" + "".join(f"{cell},{at}\n" for at, cell in enumerate(cells.split()))
    assert columns(read(text))["x"] == pytest.approx(values)


def test_a_set_decimal_mark_spares_a_column_that_cannot_have_it():
    found = columns(read("a;b;c\n1.225e+006;4,5;5.420\n2.5e+006;3,5;770\n", "data.decimal=,"))
    assert found == {"a": [1_225_000, 2_500_000], "b": [4.5, 3.5], "c": [5420, 770]}


@pytest.mark.parametrize("gap", [":", "x"])
@pytest.mark.parametrize("setting", ["data.header=true", "data.target='2020'"])
def test_a_header_of_numbers_is_obeyed(gap, setting):
    rows = "".join(f"R{n}\t{100 + n}\t{gap if n in (1, 3) else n}\n" for n in range(1, 9))
    found = columns(read("geo\t2020\t2021\n" + rows, setting, "data.missing=[x]"))
    assert found["2020"] == list(range(101, 109))
    assert found["2021"][:4] == [None, 2, None, 4]


@pytest.mark.parametrize("rows", [20, 200])
def test_rows_may_omit_a_last_cell_that_is_always_empty(rows):
    text = "a,b,note\n" + "".join(f"{n}.5,{n % 3}{',' * (n < rows / 2)}\n" for n in range(rows))
    assert columns(read(text))["a"] == [n + 0.5 for n in range(rows)]


@pytest.mark.parametrize(
    "header",
    [
        "site,sales,,cost,\n,q1,q2,q1,q2",
        "site,sales,sales,cost,cost\nsite,q1,q2,q1,q2",
        "site,sales,sales,cost,cost\n,q1,q2,q1,q2",
        "A title\n\n,sales,,cost,\nsite,q1,q2,q1,q2",
    ],
)
def test_a_two_row_header_gives_joined_names(header):
    found = columns(read(header + "\na,1,2,3,4\nb,5,6,7,8\nc,9,9,9,9\n"))
    assert list(found) == ["site", "sales q1", "sales q2", "cost q1", "cost q2"]
    assert found["cost q1"] == [3, 7, 9]


def test_repeated_names_can_be_replaced():
    text = "flag,flag,n\n1,2,3\n4,5,6\n"
    with pytest.raises(TabfitError, match=r"data\.columns"):
        read(text)
    assert columns(read(text, "data.columns=[a,b,n]")) == {"a": [1, 4], "b": [2, 5], "n": [3, 6]}


def test_data_is_not_taken_for_a_footer_or_for_stray_quotes():
    assert columns(read("grade,n\nAverage,1\nGood,2\nAverage,3\n"))["n"] == [1, 2, 3]
    assert columns(read("name,n\nAda,1\nBo,2\nMax,3\n"))["n"] == [1, 2, 3]
    assert columns(read("city,n\nNew York,1\nRome,2\nNew York,\n"))["n"] == [1, 2, None]
    assert columns(read('n,address,y\n1,"a, b\nc, d",5\n2,e,6\n'))["y"] == [5, 6]


def test_levels_that_keep_their_case_are_not_units_or_totals():
    Path("p.csv").write_text("unit,a,b\nTotal,x,x\nmW,1,2\nMW,1,2\nSum,,3\n")
    expected = {"unit": {"mW", "MW", "Total", "Sum"}, "a": (), "b": ()}
    (batch,) = open_file(Path("p.csv"), ReadingSettings(), expected).batches()
    assert batch["unit"].to_pylist() == ["Total", "mW", "MW", "Sum"]


def test_a_spreadsheets_day_numbers_are_dates():
    assert columns(read("day,n\n47853,1\n47854,2\n"))["day"] == ["2031-01-05", "2031-01-06"]
