import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, daily, houses, shell
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

from tabfit import Regressor, TabfitError

X, Y = houses().drop(columns="price"), houses()["price"]


def test_it_is_a_scikit_learn_estimator_that_writes_nothing(tmp_path, capfd):
    search = GridSearchCV(
        Regressor(overrides=QUICK), {"model": ["mlp"], "random_state": [0, 1]}, cv=2
    ).fit(X, Y)
    assert search.best_score_ > 0.95
    assert (
        pickle.loads(pickle.dumps(search.best_estimator_)).predict(X) == search.predict(X)
    ).all()
    assert list(X.columns) == ["area", "beds", "zone"]
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")
    with pytest.raises(NotFittedError):
        Regressor().predict(X)


def test_a_row_gets_the_same_answer_however_it_comes():
    model = Regressor(overrides={"data.roles": {"beds": "category"}, "model": {"effort": 0.2}}).fit(
        X, Y
    )
    row = {"zone": "Süd", "extra": 1, "beds": 4, "area": 80.5}
    expected = model.predict(pd.concat([X, pd.DataFrame([row])]))[-1]
    for change in ({}, {"beds": 4.0}, {"beds": "4"}, {"zone": " SÜD"}, {"area": "80,5"}):
        assert model.predict(
            pd.DataFrame([row | change]).rename(columns=str.title)
        ) == pytest.approx([expected])
    with pytest.raises(TabfitError, match="row 1, column 'area': 'eighty' is not a number"):
        model.predict([row | {"area": "eighty"}])
    with pytest.raises(TabfitError, match="lacks the column 'beds'"):
        model.predict(X.drop(columns="beds"))


def test_the_order_of_day_and_month_is_stored():
    frame = daily()
    model = Regressor("linear").fit(
        frame[["date"]].map(lambda day: f"{day:%d/%m/%Y}"), frame["temp"]
    )
    july, march = model.predict({"date": ["2031-07-03", "2031-03-07"]})
    assert model.predict({"date": ["03/07/2031"]}) == pytest.approx([july])
    assert july != pytest.approx(march)
    with pytest.raises(TabfitError, match="day_first"):
        Regressor("linear").fit(frame[["date"]], frame["temp"]).predict({"date": ["03/07/2031"]})


def test_validation_looks_forward_unless_the_rows_were_shuffled():
    frame = daily()
    for rows, split in ((frame, "by time"), (frame.sample(frac=1, random_state=0), "at random")):
        assert split in Regressor("linear").fit(rows[["date"]], rows["temp"]).split_


def test_arrays_and_odd_indexes():
    x = X[["area", "beds"]]
    expected = Regressor("linear").fit(x, Y).predict(x)
    assert Regressor("linear").fit(x.to_numpy(), Y.tolist()).predict(x.to_numpy()) == pytest.approx(
        expected
    )
    assert Regressor("linear").fit(x.set_axis(np.zeros(240)), Y).predict(x) == pytest.approx(
        expected
    )


def test_loading_a_model_imports_nothing_heavy():
    heavy = {"mlflow", "pytorch_lightning", "matplotlib", "sklearn"}
    code = f"import sys, tabfit; tabfit.load; print({heavy} & set(sys.modules))"
    assert shell(sys.executable, "-c", code).strip() == "set()"
