"""Fitting intervals to out-of-fold errors.

A small network learns how large the errors are where. Each error is divided by the size that a
member which never saw it expected, and the quantiles of those ratios set the bounds.
"""

import numpy as np

from tabfit.features.dataset import Dataset
from tabfit.predictor.intervals import LEVELS, LOG_LIMIT, Intervals, spread_features, spread_inputs
from tabfit.predictor.predictor import Predictor
from tabfit.sampling import subsample
from tabfit.settings.schema import MlpSettings, Settings
from tabfit.splitters import Splitter
from tabfit.training.data import StackData
from tabfit.training.losses import SpreadLoss
from tabfit.training.plan import plan_length
from tabfit.training.stack_run import StackRun

FEWEST_ROWS, MOST_ROWS = 200, 6000
FOLDS, STEPS = 3, 60
TRUSTS = (0, 0.25, 0.5, 0.75, 1)
# Forward errors understate those further ahead, where the world has moved on.
FORECAST_MARGIN = 1.15
# With enough rows, an ensemble errs a little less than one member; this share of it is credited.
ENSEMBLE_ROWS, ENSEMBLE_CREDIT = 2000, 0.2
SPREAD_MODEL = MlpSettings(
    name="spread", kind="mlp", layers=[32, 32], activation="relu", residual=True, dropout=0,
    channels=2, knots=8, repeats=1, blend=False, init="scaled", bias_init="zeros",
    loss="mse", huber_delta=1, quantile=0.5, scale_target=False,  # SpreadLoss takes their place.
    optimizer="muon", lr=0.015, weight_decay=0.08, noise_decay=0.02, averaging=0.05,
    schedule="plateau", warmup=0.05, epochs=None, effort=1, batch_size=128, shuffle=True,
    checks=5, patience=None, restore_best=True,
)  # fmt: skip


def calibrate(
    predictor: Predictor,
    data: StackData,
    rows: np.ndarray,
    held_out: np.ndarray,
    settings: Settings,
) -> None:
    split = data.dataset.metadata.split
    kept = subsample(np.arange(len(rows)), MOST_ROWS)
    rows, held_out = rows[kept], held_out[kept]
    x = data.dataset.take(rows)
    if not split.is_forecast and settings.model.kind == "mlp" and split.train_rows >= ENSEMBLE_ROWS:
        credit = ENSEMBLE_CREDIT / settings.model.repeats**2
        held_out = held_out + credit * (predictor.encoded(x) - held_out)
    errors, is_forecast = data.y[rows] - held_out, split.is_forecast
    margin = FORECAST_MARGIN if is_forecast else 1
    if len(rows) < FEWEST_ROWS or not errors.any():
        sizes = _conformal(np.abs(errors), LEVELS) * margin
        predictor.spec.intervals = Intervals(below=(-sizes).tolist(), above=sizes.tolist())
        return

    intervals = Intervals(
        below=[],
        above=[],
        center=float(held_out.mean()),
        spread=float(held_out.std()) or 1,
        ignores_trend=is_forecast,
    )
    x = spread_inputs(intervals, predictor.features, x, held_out)
    run = _learn_sizes(data.dataset, rows, x, np.abs(errors) / np.abs(errors).mean(), settings)
    logs = run.held_out[0].clip(-LOG_LIMIT, LOG_LIMIT)
    # From few rows the network exaggerates, so its sizes are taken to the power that scores best.
    intervals.trust = min(TRUSTS, key=lambda own: _interval_score(errors, np.exp(own * logs)))
    ratios = errors / np.exp(intervals.trust * logs) * margin
    # Each side gets half of what may fall outside, so skewed errors give lopsided intervals.
    intervals.below = (-_conformal(-ratios, (1 + LEVELS) / 2).clip(min=0)).tolist()
    intervals.above = _conformal(ratios, (1 + LEVELS) / 2).clip(min=0).tolist()
    predictor.spec.intervals = intervals
    predictor.add("spread", run.model, run.network(0))


def _interval_score(errors: np.ndarray, sizes: np.ndarray) -> float:
    """Winkler's, for 90% intervals in proportion to `sizes`."""
    half = sizes * np.quantile(np.abs(errors) / sizes, 0.9)
    return float(np.mean(half + 10 * np.maximum(np.abs(errors) - half, 0)))


def _conformal(scores: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The score that a new one stays within, with at least each probability."""
    ranks = np.ceil((len(scores) + 1) * levels - 1e-9).astype(int).clip(1, len(scores))
    return np.sort(scores)[ranks - 1]


def _learn_sizes(
    source: Dataset, rows: np.ndarray, x: np.ndarray, sizes: np.ndarray, settings: Settings
) -> StackRun:
    units = np.unique(source.unit[rows], return_inverse=True)[1]
    if units.max() < 10 * FOLDS:
        units = np.arange(len(rows))
    fold = (np.random.default_rng(settings.split.seed).permutation(units.max() + 1) % FOLDS)[units]
    split = Splitter(folds=FOLDS, train_rows=len(rows))
    about = source.metadata.model_copy(
        update={"split": split, "features": spread_features(source.metadata.features)}
    )
    dataset = Dataset(
        about, x, sizes, np.ones(len(rows), dtype=np.float32), fold.astype(np.int8), units
    )

    effort = STEPS / plan_length(dataset, SPREAD_MODEL, len(rows)).steps
    model = SPREAD_MODEL.model_copy(update={"effort": effort})
    features = settings.features.model_copy(update={"log_target": False})
    trial = settings.model_copy(
        update={"model": model, "features": features, "trainer": settings.helper_trainer()}
    )
    return StackRun(dataset, [trial], loss=SpreadLoss)
