import bz2
import gzip
import lzma
import unicodedata
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from helpers import columns, read

from tabfit import TabfitError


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
    "letter case": each_cell(1, lambda cell: f" {cell.swapcase()} "),
    "decimal commas": european,
    "thousands points": lambda text: european(text).replace(";1", ";1."),
    "thousands spaces": lambda text: european(text).replace(";1", ";1\u202f"),
    "thousands commas": each_cell(2, lambda cell: f'"{float(cell):,}"'),
    "currency": each_cell(2, lambda cell: f"${cell}"),
    "percent": each_cell(2, lambda cell: f"{cell} %"),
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
        found["site"] = [own.swapcase() for own in found["site"]]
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
    frame["day"] = pd.to_datetime(frame["day"])
    frame.to_parquet("t.parquet")
    frame.to_excel("t.xlsx", index=False, startrow=2, startcol=1)
    for name in ("t.zip", "t.jsonl", "t.parquet", "t.xlsx"):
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
        ("a,b\n", "no rows"),
        ("", "is empty"),
    ],
    ids=range(18),
)
def test_what_is_ambiguous_or_broken_is_named(content, message):
    with pytest.raises(TabfitError) as error:
        read(content)
    assert message in str(error.value)


@pytest.mark.parametrize("name", ["t.csv.gz", "t.parquet", "t.xlsx", "t.zip", "t.jsonl"])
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


def test_a_bare_share_among_percentages_is_named():
    with pytest.raises(TabfitError, match=r"line 4, column 'rate': '0\.12' could be a share"):
        read("rate,n\n12%,1\n40%,2\n0.12,3\n7%,4\n")
    assert columns(read("rate,n\n12%,1\n40,2\n0,3\n7%,4\n"))["rate"] == [12, 40, 0, 7]
