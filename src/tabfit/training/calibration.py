"""Fitting intervals to out-of-fold errors."""

import numpy as np

from tabfit.predictor.intervals import LEVELS, Intervals
from tabfit.predictor.predictor import Predictor
from tabfit.training.data import StackData


def calibrate(
    predictor: Predictor, data: StackData, rows: np.ndarray, held_out: np.ndarray
) -> None:
    if len(rows):
        errors = data.y[rows] - held_out
        predictor.recipe.intervals = Intervals(scores=np.quantile(np.abs(errors), LEVELS).tolist())
