import numpy as np
import pandas as pd
import pytest
from helpers import dataset, settings

from tabfit.fitting.train import fit, fit_trials
from tabfit.training.callbacks import Monitors

SMALL = ["model.layers=[16,16]", "model.effort=0.4", "trainer.precision=32"]
# For 120 training rows the usual steps are 100, and the effort multiplies them.
USUAL = 40


def table(noise):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.uniform(-2, 2, size=(150, 2)), columns=["a", "b"])
    return dataset(frame.assign(price=frame["a"] * frame["b"] + random.normal(0, noise, 150)))


def test_noise_ends_early_and_only_if_that_is_asked_for():
    data = table(noise=100)
    assert fit(data, settings(*SMALL)).facts["steps"] < USUAL
    assert fit(data, settings(*SMALL, "model.adaptive_steps=false")).facts["steps"] >= USUAL
    assert (
        fit(data, settings(*SMALL, "model.epochs=3", "model.batch_size=full")).facts["steps"] == 3
    )


def test_a_falling_loss_prolongs_each_trial_of_a_stack_as_it_would_alone(tmp_path):
    data = table(noise=0)
    learning = settings(*SMALL, "trainer.checkpoint_seconds=0")
    stuck = settings(*SMALL, "trainer.checkpoint_seconds=0", "model.lr=1e-5")
    stacked = fit_trials(data, [stuck, learning]).trials
    assert stacked[0].facts["steps"] < USUAL < 2 * USUAL < stacked[1].facts["steps"] <= 3 * USUAL
    for together, trial in zip(stacked, (stuck, learning), strict=True):
        alone = fit(data, trial)
        assert together.facts["steps"] == alone.facts["steps"]
        assert together.val_predictions == pytest.approx(alone.val_predictions, abs=1e-3)

    def interrupt(curves):
        if curves["val_loss"][-1][0] > USUAL / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(data, learning, Monitors(on_curves=interrupt, checkpoint=tmp_path / "last.ckpt"))
    shares = []
    monitors = Monitors(on_progress=shares.append, checkpoint=tmp_path / "last.ckpt")
    assert fit(data, learning, monitors).curves == alone.curves
    assert min(shares) >= 0
    assert sum(shares) == pytest.approx(1)
