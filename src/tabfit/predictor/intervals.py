"""Prediction intervals: conformal multiples of the error that is expected of each row."""

from statistics import NormalDist

import numpy as np
from pydantic import SerializeAsAny

from tabfit.features.pipeline import Features, Input
from tabfit.features.scaling import Scale
from tabfit.networks import Architecture, BatchedEnsemble
from tabfit.records import FrozenRecord

LEVELS = np.append(np.arange(0, 200) / 200, [0.998, 0.999, 1])
# The logarithm of an expected error stays within this of the average one's.
LOG_LIMIT = 8


class Intervals(FrozenRecord):
    """All on the scale of the raw outputs."""

    below: list[float] = []
    above: list[float] = []
    """The bounds at each of LEVELS, as multiples of the expected error."""
    architecture: SerializeAsAny[Architecture] | None = None
    """Of the network that predicts the logarithm of the expected error, if that varies."""
    center: float = 0
    spread: float = 1
    """Of the predictions, which are that network's first input."""
    ignores_trend: bool = False
    trust: float = 1
    """The power to which its expected errors are taken."""
    gap_errors: dict[str, float] = {}
    """By origin, the standard deviation that a blank or an unseen level adds to the error."""

    def network_inputs(self, features: Features, x: np.ndarray, raw: np.ndarray) -> np.ndarray:
        inputs = np.empty((len(x), x.shape[1] + 1), dtype=np.float32)
        inputs[:, 0], inputs[:, 1:] = (raw - self.center) / self.spread, x
        if self.ignores_trend:  # A calm last month says little about the next.
            inputs[:, 1:][:, features.trends] = 0
        return inputs

    def offsets(
        self,
        network: BatchedEnsemble | None,
        features: Features,
        x: np.ndarray,
        raw: np.ndarray,
        level: float,
    ) -> np.ndarray:
        """[2, rows]: how far the bounds lie below and above `raw`, for rows like the training's."""
        at, sizes = np.searchsorted(LEVELS, level - 1e-9), np.ones(len(x))
        if network:
            logs = network.predict(self.network_inputs(features, x, raw))
            sizes = np.exp(self.trust * logs.clip(-LOG_LIMIT, LOG_LIMIT))
        return np.array([[-self.below[at]], [self.above[at]]]) * sizes


def normal_multiple(level: float) -> float:
    """How many standard deviations to each side hold this share of a normal distribution."""
    return NormalDist().inv_cdf((1 + level) / 2)


def with_prediction_input(features: Features) -> Features:
    """The features of the network that predicts the size of errors."""
    scale = Scale(median=0, reach=0)
    first = Input(name="prediction", origin="", source=0, kind="number", scale=scale)
    return features.replace(inputs=[first, *features.inputs])
