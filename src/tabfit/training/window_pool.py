"""Windows drawn from a panel, as the batched trainer takes them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabfit.forecasting.gaps import filled, quietly
from tabfit.forecasting.windows import SCALINGS, Inputs, Windows, pieces
from tabfit.series.panel import Panel
from tabfit.steps.series import SeriesStep
from tabfit.training.encoded_rows import PADDING, Block

# An origin this many horizons old is drawn 1 / e as often as the newest.
REACH = 40
# With few series, the reach grows until it spans this many windows.
FEWEST_WINDOWS = 10_000
# This share of the windows is cut short, so that the networks also know young series.
SHORTENED = 0.03
# Scaled targets stop here, so that a series which wakes from zero cannot swamp the loss.
FARTHEST = 100


class Examples(NamedTuple):
    """Each is [scalings, examples, ...]. A target that is not known has weight 0."""

    x: Tensor
    y: Tensor
    weight: Tensor


class WindowPool:
    """Stands in for `EncodedRows`. Each of `folds` is one set of examples."""

    room = row_bytes = 1

    def __init__(self, folds: Sequence[Examples]) -> None:
        self.fold = np.arange(len(folds)).repeat([fold.x.shape[1] for fold in folds])
        self.examples = joined(folds)
        self.y = self.examples.y[0].numpy()
        self.device = torch.device("cpu")

    def hold(self, rows: np.ndarray) -> None:
        """All are held."""

    def block(self, index: np.ndarray, for_training: bool = False) -> Block:
        """`index` is [..., members, examples]. Members take turns with the scalings."""
        scaling = np.arange(index.shape[-2])[:, None] % SCALINGS
        at = torch.from_numpy(index.clip(min=0) + scaling * len(self.fold)).ravel()
        x, y, weight = (
            part.flatten(0, 1).index_select(0, at).unflatten(0, index.shape).to(self.device)
            for part in self.examples
        )
        weight = weight * torch.from_numpy(index != PADDING)[..., None].to(self.device)
        return Block((x,), y.flatten(-2), weight.flatten(-2))


def draw_origins(
    step: SeriesStep, panel: Panel, stop: int, count: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Series alike, and recent origins more often. Each has a known value on either side."""
    ends = panel.ends(np.arange(len(panel)), stop)
    lengths = ends - panel.first
    # Windows shorter than a season teach little, unless the series has no others.
    rooms = np.maximum(lengths - max(2, min(step.seasons.main, step.horizon) + 1), lengths // 2)
    reach = max(REACH * step.horizon, FEWEST_WINDOWS / len(panel))
    # A series with only a few windows is not drawn so often that they are learnt by heart.
    shares = np.minimum(rooms, np.median(rooms[rooms > 0]))
    series = random.choice(len(panel), count, p=shares / shares.sum())
    ages = -reach * np.log1p(random.random(count) * np.expm1(-rooms[series] / reach))
    origins = ends[series] - 1 - ages.astype(np.int64)
    return series, panel.ends(series, origins)


def make_examples(
    step: SeriesStep,
    panel: Panel,
    series: np.ndarray,
    origins: np.ndarray,
    stop: int,
    degree: int,
    dtype: torch.dtype,
    random: np.random.Generator,
) -> tuple[Examples, Examples]:
    """For the window networks and for the row networks, with targets from before `stop`."""
    naive_errors = panel.naive_errors(step.seasons.main, stop)[:, None]

    @quietly
    def examples(windows: Windows, inputs: Inputs, steps: np.ndarray) -> Examples:
        y = (windows.targets(steps) - inputs.base) / windows.scales
        is_known = np.isfinite(y) & (windows.origins + steps < stop)
        # As in MASE, an error counts in units of its series' naive error.
        ratio = windows.deviation / naive_errors[windows.series[:, 0]]
        weight = (windows.scales / windows.deviation * filled(ratio, 1).clip(0.2, 5)) ** degree
        x = inputs.x.reshape(SCALINGS, -1, inputs.x.shape[-1])
        y, weight = (
            np.where(is_known, part, 0).astype(np.float32).reshape(SCALINGS, x.shape[1], -1)
            for part in (y.clip(-FARTHEST, FARTHEST), weight)
        )
        kept = [torch.from_numpy(part.compress(weight[0].any(1), 1)) for part in (x, y, weight)]
        return Examples(kept[0].to(dtype), *kept[1:])

    by_window, by_row = [], []
    for piece in pieces(step, len(series)):
        count = len(series[piece])
        ages = np.exp(random.random(count) * np.log(step.window))
        ages[random.random(count) > SHORTENED] = np.inf
        windows = Windows(step, panel, series[piece], origins[piece], ages=ages)
        steps = random.integers(step.horizon, size=(count, rows_a_window(step)))
        by_window.append(examples(windows, windows.window_inputs(), np.arange(step.horizon)))
        by_row.append(examples(windows, windows.row_inputs(steps), steps))
    return _normalised(joined(by_window)), _normalised(joined(by_row))


def rows_a_window(step: SeriesStep) -> int:
    """A long window is costly, so it gives more rows."""
    return min(step.horizon, max(4, step.lookback // 48))


def joined(parts: Sequence[Examples]) -> Examples:
    return Examples(*(torch.cat(tensors, 1) for tensors in zip(*parts, strict=True)))


def _normalised(examples: Examples) -> Examples:
    """With weights that average 1. Series that are all zeros leave one example of no change."""
    if not examples.x.shape[1]:
        x, y, _ = (part.new_zeros(SCALINGS, 1, part.shape[2]) for part in examples)
        return Examples(x, y, y + 1)
    weight = examples.weight.numpy()  # Its sums do not depend on the number of threads.
    weight /= weight.sum((1, 2), keepdims=True) / (weight > 0).sum((1, 2), keepdims=True)
    return examples
