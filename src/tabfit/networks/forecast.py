"""The forecasting ensemble: five forecasts of each window, their blend, and the stored history."""

from functools import cached_property

import numpy as np

from tabfit.features.pipeline import Features
from tabfit.forecasting.gaps import filled, quietly
from tabfit.forecasting.windows import SCALINGS, Inputs, Windows
from tabfit.layers import zeros
from tabfit.networks import Architecture, BatchedEnsemble
from tabfit.networks.window import WindowArchitecture, WindowMlp
from tabfit.records import FrozenRecord
from tabfit.series.panel import Panel
from tabfit.steps.series import SeriesStep

COMPONENTS = ("window", "row", "linear", "theta", "naive")
HISTORY_TYPES = {"first": np.int64, "offsets": np.int64, "y": np.float64}


class ErrorSizes(FrozenRecord):
    """The size of error to expect, up to a factor. It scales with the window and the step."""

    growth: float = 0.5
    """The power of the step."""
    power: float = 0.5
    """Of the forecast, relative to the window's level: a busy hour varies more than a quiet one."""
    lookback_weight: float = 0.5
    """The weight of the whole lookback's deviation, against that of the recent window."""
    pooling: float = 0
    """The weight of `noise`, against the series' own deviation."""
    noise: float = 0
    """A typical deviation as a share of the level, which a young series leans on."""

    @quietly
    def of(self, forecast: np.ndarray, summary: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """`summary` is that of `Windows`. `steps` count from 0."""
        deviation, level, count, usual = summary.T
        deviation = deviation ** (1 - self.lookback_weight) * usual**self.lookback_weight
        deviation = deviation ** (1 - self.pooling) * (self.noise * level) ** self.pooling
        deviation = deviation + 2 * self.noise * level / (1 + count) ** 1.5
        relative = filled((abs(forecast) + deviation) / (level + deviation))
        return deviation * relative**self.power * (steps + 1) ** self.growth


class ForecastArchitecture(Architecture):
    predictor = "tabfit.predictor.forecaster.Forecaster"

    window: WindowArchitecture
    row: WindowArchitecture
    shares: dict[str, float] = {}
    """Of the COMPONENTS in the blend."""
    error_sizes: ErrorSizes = ErrorSizes()
    history_shapes: dict[str, list[int]] = {}

    def build(self, features: Features) -> "ForecastEnsemble":
        return ForecastEnsemble(self, features)


class ForecastEnsemble(BatchedEnsemble):
    architecture: ForecastArchitecture
    persistent = ("linear", "floors", "panel")

    def __init__(self, architecture: ForecastArchitecture, features: Features) -> None:
        super().__init__(architecture, Features(steps=[]))
        self.step = series_step(features)
        self.window, self.row = architecture.window.build(), architecture.row.build()
        inputs, *_, outputs = architecture.window.sizes
        self.linear = zeros(inputs + 1, outputs)
        # For each series, and last for a new one: 0 if it was never negative, else -inf.
        self.floors = zeros(len(self.step.keys) + 1)
        self.panel = {
            name: np.zeros(shape, dtype=HISTORY_TYPES.get(name, np.float32))
            for name, shape in architecture.history_shapes.items()
        }

    @cached_property
    def history(self) -> Panel:
        return Panel(**self.panel)

    @quietly
    def components(self, windows: Windows) -> np.ndarray:
        """[COMPONENTS, windows, horizon], in the target's units."""
        inputs = windows.window_inputs()
        steps = np.tile(np.arange(self.step.horizon), (len(windows), 1))
        linear = inputs.x[0] @ self.linear[:-1] + self.linear[-1]
        return np.stack(
            [
                _mean_forecast(self.window, inputs, windows.scales),
                _mean_forecast(self.row, windows.row_inputs(steps), windows.scales),
                inputs.base + linear * windows.scales[0],
                inputs.base,
                windows.seasonal_naive(),
            ]
        )

    def blended(self, components: np.ndarray) -> np.ndarray:
        shares = [self.architecture.shares[name] for name in COMPONENTS]
        return np.tensordot(shares, components, axes=1)

    def summary(self) -> str:
        shares = self.architecture.shares
        lines = [f"Blend: {', '.join(f'{name} {shares[name]:.0%}' for name in COMPONENTS)}"]
        for name in ("window", "row"):
            network = getattr(self.architecture, name)
            sizes = " → ".join(map(str, network.sizes))
            lines.append(f"{name.capitalize()} MLP: {network.members} members of {sizes}")
        return "\n".join([*lines, f"History: up to {self.step.memory:,} steps of each series"])


def series_step(features: Features) -> SeriesStep:
    return next(step for step in features.steps if isinstance(step, SeriesStep))


def _mean_forecast(network: WindowMlp, inputs: Inputs, scales: np.ndarray) -> np.ndarray:
    scaling = np.arange(network.members) % SCALINGS
    x = inputs.x[scaling].reshape(network.members, -1, inputs.x.shape[-1])
    outputs = network.forward(network.weights, (x,))
    return inputs.base + (outputs.reshape(-1, *inputs.base.shape) * scales[scaling]).mean(0)
