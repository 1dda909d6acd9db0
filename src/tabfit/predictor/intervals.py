"""Prediction intervals."""

import numpy as np

from tabfit.settings.schema import Record

LEVELS = np.linspace(0, 1, 201)


class Intervals(Record):
    scores: list[float]

    def bounds(self, x: np.ndarray, members: np.ndarray, level: float) -> np.ndarray:
        width = np.interp(level, LEVELS, self.scores)
        return members.mean(0) + np.array([[-width], [width]])
