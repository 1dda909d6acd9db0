import os
import pickle
import re
import sys
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, ROOT, csv_frame, daily, houses, runs, shell
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.utils.estimator_checks import check_estimator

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


def test_a_trained_category_is_never_taken_for_a_totals_row():
    model = Regressor("linear").fit(X[["zone", "area"]].replace("07", "Total"), Y)
    Path("p.csv").write_text("zone,area\nTotal,\nNA,50\nTotal,60\n")
    assert len(model.predict("p.csv")) == 3


def test_truth_values_in_any_spelling():
    flags, spellings = X["beds"] > 2, ([True, False], [1, 0], ["Yes", "no"])
    for column in (flags, flags.astype(int)):
        model = Regressor("linear").fit(column.to_frame(), 10.0 * flags + np.arange(240) / 1e4)
        for spelling in spellings:
            assert model.predict({"beds": spelling}) == pytest.approx([10, 0], abs=0.1)


def test_what_training_saw_settles_a_lone_cell():
    frame = pd.DataFrame(
        {"area": X["area"].round(), "rate": [f"{n % 50 + 5}%" for n in range(240)]}
    )
    model = Regressor("linear").fit(frame, Y)
    expected = model.predict({"area": "1.250", "rate": "20%"})
    assert model.predict({"area": 1250, "rate": 0.2}) == expected
    with pytest.warns(UserWarning, match="12 counts as 12%"):
        assert model.predict({"area": 1250, "rate": 20}) == expected


def test_a_date_that_most_rows_lack_does_not_split_them():
    renovated = daily(240)["date"].where(np.arange(240) < 12)
    assert "at random: 240 rows" in Regressor("linear").fit(X.assign(renovated=renovated), Y).split_


def test_scikit_learns_checks():
    reason = "The two tables get other folds and batches, so the networks differ by chance."
    expected = {f"check_sample_weight_equivalence_on_{f}_data": reason for f in ("dense", "sparse")}
    quick = Regressor(overrides=["model.effort=0.3", "model.layers=[16]", "model.checks=2"])
    results = check_estimator(quick, expected_failed_checks=expected, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 45


def test_the_python_page_saves_a_model_that_every_interface_takes(cli):
    houses().to_csv("houses.csv", index=False)
    page = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    expected = names["model"].predict(X)
    found = csv_frame(cli("predict", "houses.csv", "--model", "price-model").out)
    assert found["prediction"].to_numpy() == pytest.approx(expected)
    assert mlflow.pyfunc.load_model("price-model").predict(X)[
        "prediction"
    ].to_numpy() == pytest.approx(expected)
    names["model"].save("price-model")
    with pytest.raises(TabfitError, match="holds no tabfit model"):
        names["model"].save(".")


def test_metrics_are_out_of_fold_and_a_pickle_holds_no_rows():
    model = Regressor("linear").fit(X, Y)
    assert "trained" not in vars(model._training)
    design = pd.get_dummies(X)
    errors = cross_val_predict(LinearRegression(), design, Y) - Y
    assert model.metrics_["val_rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=0.03)
    assert model.metrics_["train_rmse"] == pytest.approx(np.std(model.predict(X) - Y), rel=1e-3)
    assert not hasattr(Regressor(), "metrics_")
    shown = model.report()._repr_html_()
    assert shown.startswith("<iframe") and "240 validation rows" in shown

    stored = pickle.dumps(model)
    assert Y.to_numpy()[:2].tobytes() not in stored
    assert pickle.loads(stored).metrics_ == model.metrics_
    with pytest.raises(TabfitError, match="Fit it again"):
        pickle.loads(stored).report()


def test_a_model_from_a_notebook_is_promoted_served_and_evaluated(cli, capfd):
    model, before = Regressor("linear").fit(X, Y), dict(os.environ)
    run_id = model.log_to_mlflow()
    assert dict(os.environ) == before and capfd.readouterr() == ("", "")
    (run,) = runs()
    assert run.data.metrics["val_rmse"] == model.metrics_["val_rmse"]
    assert Path("mlartifacts", run_id, "artifacts/report.html").exists()
    assert run_id in cli("promote").out
    cli("adopt", fails="the pipeline cannot read")
    served = mlflow.pyfunc.load_model(str(next(Path("mlartifacts").rglob("MLmodel")).parent))
    assert served.predict(X)["prediction"].to_numpy() == pytest.approx(model.predict(X))
    houses(seed=1).to_csv("new.csv", index=False)
    assert "on the validation rows" in cli("evaluate", "new.csv", "--model", "champion").out


@pytest.mark.filterwarnings("error::pandas.errors.PerformanceWarning")
def test_a_frame_of_many_blocks_fits_without_a_warning():
    values = np.random.default_rng(0).normal(size=(150, 40))
    X = pd.concat([pd.Series(column, name=f"x{at}") for at, column in enumerate(values)], axis=1)
    assert Regressor("linear").fit(X, values[0]).n_features_in_ == 150
