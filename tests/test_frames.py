import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
import scipy.sparse
from helpers import columns, daily, houses, typed

from tabfit import Regressor, TabfitError
from tabfit.reading.frames import as_frame


def as_polars(frame):
    return polars.from_pandas(frame)


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.to_dict("list"),
        lambda frame: frame.to_dict("records"),
        pa.Table.from_pandas,
        pa.RecordBatch.from_pandas,
        as_polars,
        lambda frame: as_polars(frame).lazy(),
    ],
)
def test_any_frame_keeps_its_names_and_values(convert):
    frame = houses(30).assign(day=daily(30)["date"], kind=pd.Categorical(["a", "b"] * 15))
    expected = frame.assign(day=frame["day"].dt.strftime("%F")).to_dict("list")
    assert columns(typed(convert(frame))) == expected


def test_one_row():
    row = {"area": 30.5, "zone": "007"}
    assert as_frame(row).to_dict("records") == as_frame(pd.Series(row)).to_dict("records") == [row]


@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, scipy.sparse.csr_array])
def test_arrays_have_numbered_columns(convert):
    frame = as_frame(convert(np.eye(3)))
    assert isinstance(frame.columns, pd.RangeIndex)
    assert (frame.to_numpy() == np.eye(3)).all()


@pytest.mark.parametrize(
    ("X", "message"),
    [(scipy.sparse.coo_array((10**6, 10**4)), "sparse"), (np.zeros((2, 2, 2)), "not a table")],
)
def test_what_is_no_table_is_refused(X, message):
    with pytest.raises(TabfitError, match=message):
        as_frame(X)


@pytest.mark.parametrize(
    "index",
    [lambda t: t, lambda t: t.to_period(), lambda t: t.date, lambda t: t.strftime("%Y-%m-%d")],
)
def test_dates_in_the_index_are_a_column(index):
    frame = pd.DataFrame({"y": [1, 2]}, index(pd.date_range("2031-07-03", periods=2)))
    expected = {"y": [1, 2], "date": ["2031-07-03", "2031-07-04"]}
    assert columns(typed(frame)) == columns(typed(frame["y"])) == expected
    assert list(frame) == ["y"]


def test_only_an_index_with_dates_is_data():
    frame = daily(4).assign(shop=list("abab"))
    assert list(as_frame(frame.set_index(["shop", "date"]))) == ["temp", "shop", "date"]
    assert list(as_frame(frame.set_index("date", drop=False))) == ["date", "temp", "shop"]
    assert list(as_frame(frame.set_index("shop"))) == ["date", "temp"]


def test_a_model_matches_any_frame_by_name():
    frame = houses().set_index(daily(240)["date"])
    model = Regressor("linear").fit(frame.drop(columns="price"), frame["price"])
    assert "by time (date)" in model.split_
    reordered = frame.reset_index().iloc[:, ::-1]
    for X in (as_polars(reordered), pa.Table.from_pandas(reordered)):
        assert model.predict(X) == pytest.approx(model.predict(frame))
