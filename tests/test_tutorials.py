import numpy as np
import pandas as pd
import pytest
from helpers import COMPOSER, ROOT

from tabfit.features.dataset import featurize
from tabfit.prepared import prepare
from tabfit.reading.frames import Frame
from tabfit.workflow.trials import train_trials


def tutorial(name, *overrides, frame=None):
    chosen = COMPOSER.compose([f"experiment={name}", *overrides])
    if frame is None:
        frame = pd.read_csv(ROOT / chosen.data.path, sep=None, engine="python")

    (trained,) = train_trials(featurize(prepare(Frame(frame), chosen), chosen), [chosen])
    slopes, intercept = trained.predictor.coefficients() or ({}, None)
    return (*slopes.values(), intercept), trained.outcome.metrics


def test_the_line_and_sine_tutorials():
    line, metrics = tutorial("line")
    assert line == pytest.approx((0.1, 0.3), abs=0.006)
    assert metrics["train_mse"] == pytest.approx(0.0009, abs=0.0001)
    x = np.linspace(-3, 3, 100)
    assert tutorial("sine", frame=pd.DataFrame({"x": x, "y": np.sin(x)}))[0] == pytest.approx(
        (0.2199, -0.1748), abs=1e-4
    )
    assert tutorial("sine", "model=mlp")[1]["train_mse"] < 0.1


@pytest.mark.parametrize(
    ("name", "rate", "slope"),
    [("birth_life", 0.001, lambda error: 2 * error), ("birth_life_l1", 0.01, np.sign)],
)
def test_the_birth_life_tutorials_match_sgd_by_hand(name, rate, slope):
    w = b = 0.0
    for x, y in (
        pd.read_csv(ROOT / "data/birth_life.tsv", sep="\t").to_numpy()[:, 1:].tolist() * 100
    ):
        step = rate * slope(w * x + b - y)
        w, b = w - step * x, b - step
    assert tutorial(name)[0] == pytest.approx((w, b), abs=0.05)


def test_the_default_linear_model_is_least_squares_on_birth_life():
    assert tutorial("birth_life", "model.optimizer=newton")[0] == pytest.approx(
        (-5.109, 84.710), abs=1e-3
    )


@pytest.mark.parametrize("name", ["temps_sigmoid", "temps_relu"])
def test_the_temperature_tutorials_beat_least_squares(name):
    _, metrics = tutorial(name, frame=pd.read_csv(ROOT / "data/seattle.csv")[:365])
    assert metrics["train_mse"] < 0.8 * metrics["baseline_linear_train_rmse"] ** 2
