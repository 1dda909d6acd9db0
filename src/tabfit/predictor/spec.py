"""Everything about a model but its weights."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from tabfit.features.features import Features
from tabfit.features.profile import Profile
from tabfit.features.scaling import Target
from tabfit.networks.build import build_network
from tabfit.networks.stack import Stack
from tabfit.predictor.intervals import Intervals, spread_features
from tabfit.reading.schema import Schema
from tabfit.records import Record
from tabfit.settings.schema import LinearSettings, MlpSettings

# The model proper; the ridge model that an MLP is blended with; the expected size of errors.
PartName = Literal["main", "linear", "spread"]


class Part(Record):
    model: Annotated[LinearSettings | MlpSettings, Field(discriminator="kind")]
    members: int


class ModelSpec(Record):
    table_schema: Schema
    features: Features
    profiles: dict[str, Profile]
    target: Target
    target_range: tuple[float, float]
    """In the training rows, on the network's scale."""
    parts: dict[PartName, Part]
    is_bounded: bool = False
    linear_share: float = 0
    level: float
    intervals: Intervals | None = None
    run_id: str | None = None
    run_name: str | None = None

    def empty_network(self, name: PartName) -> Stack:
        features = spread_features(self.features) if name == "spread" else self.features
        return build_network(features, self.parts[name].model, self.parts[name].members)

    def within_reach(self, linear: np.ndarray) -> np.ndarray:
        """A blend follows a trend beyond the targets it has seen, by up to their range."""
        low, high = self.target_range
        return linear.clip(2 * low - high, 2 * high - low)

    def blended(self, main: np.ndarray, linear: np.ndarray) -> np.ndarray:
        return main + self.linear_share * (linear - main)

    def floored(self, values: np.ndarray) -> np.ndarray:
        """A bounded model of a target that was never negative predicts nothing negative."""
        lowest = self.target.decode(np.array(self.target_range[0]))
        was_never_negative = lowest >= -1e-6 * self.target.spread
        return np.maximum(values, 0) if self.is_bounded and was_never_negative else values
