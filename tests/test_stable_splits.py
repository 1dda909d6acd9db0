"""Rows keep their side as a table changes, and `split.by=given` obeys its column."""

import numpy as np
import pandas as pd
import pytest
from helpers import GIVEN, houses, prepared, settings, with_sides
from sklearn.model_selection import PredefinedSplit

from tabfit import TabfitError
from tabfit.prepared import prepare
from tabfit.reading.formats import open_file
from tabfit.splitters import TEST, UNUSED

SHUFFLE = np.random.default_rng(0).permutation(600)
BY_OWNER = ["split.by=group", "split.column=owner"]
TABLE = houses(3000).assign(
    id=np.arange(3000), owner=np.arange(3000) % 2999 // 5, year=np.arange(3000) // 2500
)


def sides(frame, *overrides):
    return pd.Series(prepared(frame, *overrides).fold == TEST, frame.index).sort_index()


@pytest.mark.parametrize("overrides", [[], BY_OWNER])
def test_a_row_keeps_its_side_as_the_table_grows_or_is_reordered(overrides):
    before = sides(TABLE[:2500], *overrides)  # `year` is still constant.
    copies = TABLE[:300].set_axis(range(3000, 3300))
    grown = pd.concat([TABLE, copies]).sample(frac=1, random_state=0).assign(id=range(3300))
    after = sides(grown.iloc[:, ::-1], *overrides)
    assert after[:2500].equals(before)
    assert after[3000:].tolist() == before[:300].tolist()
    assert before.mean() == pytest.approx(0.2, abs=0.04)


def test_neither_roles_nor_dropped_columns_nor_the_file_move_a_row(tmp_path):
    frame = TABLE[:600].assign(born=pd.Timestamp("1930") + pd.to_timedelta(SHUFFLE**2 // 20, "D"))
    frame["notes"] = [f"Seen by Agent {number}, no damp." for number in range(600)]
    expected = sides(frame)
    for overrides in (["data.drop=[area,zone,born,notes,id]"], ["data.roles={beds:category}"]):
        assert sides(frame, *overrides).equals(expected)
    spoilt = frame.astype({"area": str})
    spoilt.loc[599, "area"] = "eighty"
    assert sides(spoilt, "data.drop=[area]")[:599].equals(expected[:599])
    assert sides(frame.astype({"area": "float32"})).equals(expected)
    path = tmp_path / "excel.csv"
    options = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y", "encoding": "cp1252"}
    frame.rename(columns=str.upper).to_csv(path, index=False, **options)
    fold = prepare(open_file(path, settings().data), settings()).fold
    assert (fold == TEST).tolist() == expected.tolist()


def test_rows_that_are_equal_by_chance_keep_their_side_too():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.integers(3, size=(1200, 2)), columns=["arm", "price"])
    assert sides(frame)[:1000].equals(sides(frame[:1000]))


def test_the_hash_is_the_same_in_every_release():
    assert np.flatnonzero(sides(houses(40))).tolist() == [1, 5, 6, 11, 26, 31, 37]


@pytest.mark.parametrize(("rows", "share"), [(5, 0.2), (12, 0.2), (30, 0.2), (20, 0.9), (9, 0.01)])
def test_a_small_table_has_rows_on_both_sides(rows, share):
    for seed in range(10):
        count = sides(houses(rows, seed), f"split.test_size={share}").sum()
        assert max(1, rows * share / 2) <= count <= min(rows - 3, max(1, 1.5 * rows * share))


def test_given_folds_are_scikit_learns_predefined_split():
    labels = np.arange(240) % 4 - 1
    frame = houses(300).assign(side=[*map(str, labels), *["Test"] * 59, None])
    result = prepared(frame, *GIVEN)
    assert result.fold[240:].tolist() == [TEST] * 59 + [UNUSED]
    rounds = zip(result.split.cross_validation(), PredefinedSplit(labels).split(), strict=True)
    for fold, (train, validation) in rounds:
        assert np.flatnonzero(np.isin(result.fold, fold.train)).tolist() == train.tolist()
        assert np.flatnonzero(result.fold == fold.validation).tolist() == validation.tolist()
    assert result.table.schema.column("side").role == "helper"


def test_given_sides_get_random_folds():
    result = prepared(with_sides(houses(), 200), *GIVEN)
    assert np.bincount(result.fold + 1).tolist() == [40] * 6
    assert len(result.split.cross_validation()) == 5


@pytest.mark.parametrize("side", ["test", range(240), ["test", "a"] * 120])
def test_a_column_that_gives_no_split_is_refused(side):
    with pytest.raises(TabfitError, match="needs `train` and `test`"):
        prepared(houses().assign(side=side), *GIVEN)
