"""Reading off a trained blend how each column's effect ends, to continue it beyond its range.

The effect is the partial dependence (Friedman, 2001). Where that is straight its slope is
followed far; where it bends, the slope of its last third is followed a short way.
"""

from collections.abc import Mapping

import numpy as np

from tabfit.features.scaling import supported_range
from tabfit.fitting.blending import Validated
from tabfit.predictor.blend import Blend
from tabfit.predictor.extrapolation import Edge, Extrapolation, Range
from tabfit.sampling import subsample

SAMPLE_CELLS, PROBED_ROWS, PROBED_COLUMNS = 4_000_000, 48, 64
# Seven points, so that each third of a column's span has three.
ANCHORS = np.linspace(0, 1, 7)
# A third whose slope is within this share of the whole one's, or within its noise, is straight.
STRAIGHT = 0.25
# A straight line is followed for so many times the range of its column.
FARTHEST = 10
# A tail is long from this share of the span on; so many of its rows show whether it is straight.
LONG_TAIL, TAIL_ROWS = 0.5, 100
# No slope is known better than this share of itself.
LEAST_ERROR = 0.08


def with_extrapolation(
    validated: Validated, holds_inputs: bool, directions: Mapping[int, int]
) -> Validated:
    dataset, features = validated.dataset, validated.dataset.features
    x = dataset.take(subsample(dataset.train_rows, SAMPLE_CELLS // dataset.x.shape[1]))
    # A forecast's trend is the linear part's to follow, as forward validation has tested that.
    columns = [
        at
        for at, column in enumerate(features.inputs)
        if column.kind == "number" and not (column.is_trend and dataset.split.is_forecast)
    ]
    columns = [at for at in columns if np.ptp(x[:, at])]
    probed = set(most_relevant(validated, columns, PROBED_COLUMNS))
    ranges = [_range(validated, x, at, at in probed, holds_inputs, directions) for at in columns]
    extrapolation = Extrapolation(ranges=ranges, holds_inputs=holds_inputs)
    return validated.replace_blend(extrapolation=extrapolation)


def _range(
    validated: Validated,
    x: np.ndarray,
    at: int,
    is_probed: bool,
    holds_inputs: bool,
    directions: Mapping[int, int],
) -> Range:
    low, high = supported_range(x[:, at])
    first, last = np.quantile(x[:, at], [0.02, 0.98]).tolist()
    edges, span = [Edge(value=low), Edge(value=high)], last - first or high - low
    if is_probed and first < last:
        # The standard error of a line's rise over a span, fitted to a third of it and of the rows.
        noise = float(validated.residuals.std() * 18 / validated.dataset.split.train_rows**0.5)
        rows = x[subsample(np.arange(len(x)), PROBED_ROWS)]
        curves = _curves(validated.blend, rows, at, first + span * ANCHORS)
        if is_binary := validated.dataset.features.inputs[at].scale.is_binary:
            curves = np.linspace(curves[0], curves[-1], len(ANCHORS))
        if directions:  # With a slope for each row, two rows' lines could cross.
            curves = curves.mean(axis=1, keepdims=True).repeat(2, axis=1)
        if at in directions:  # Against rounding.
            curves = directions[at] * np.maximum.accumulate(directions[at] * curves)
        for side, (inner, sign) in enumerate(((first, -1), (last, 1))):
            edge = _edge(edges[side].value, curves[::sign], span, noise, high - low)
            if is_binary:  # Two points always lie on a line.
                rise = abs(curves[-1] - curves[0]).mean()
                edge = edge.replace(slope_error=float(edge.slope_error + rise / span / 2))
            if holds_inputs and abs(edge.value - inner) > LONG_TAIL * span:
                edge = _over_the_tail(edge, validated, at, inner, sign)
            edges[side] = edge
    return Range(column=at, span=span, low=edges[0], high=edges[1])


def most_relevant(validated: Validated, columns: list[int], most: int) -> list[int]:
    """Of a wide table's columns, those that correlate most with the predictions."""
    if len(columns) <= most:
        return columns
    sample = validated.sample(2000)
    x, raw = sample.dataset.take(sample.rows)[:, columns], sample.out_of_fold
    correlations = np.abs((raw - raw.mean()) @ x) / (x.std(axis=0) + 1e-9)
    return [columns[at] for at in np.argsort(-correlations)[:most]]


def _curves(blend: Blend, rows: np.ndarray, column: int, values: np.ndarray) -> np.ndarray:
    """[values, rows]: each row's raw prediction with the column at each value."""
    varied = np.tile(rows, (len(values), 1))
    varied[:, column] = values.repeat(len(rows))
    return blend.raw(varied).reshape(len(values), -1).astype(np.float64)


def _edge(value: float, curves: np.ndarray, span: float, noise: float, extent: float) -> Edge:
    """`curves` run towards this edge."""
    step = span / (len(ANCHORS) - 1)
    whole = np.polyfit(ANCHORS * span, curves, 1)[0]
    middle, outer = (curves[4] - curves[2]) / (2 * step), (curves[6] - curves[4]) / (2 * step)
    bend = abs(outer.mean() - middle.mean())
    tolerance = max(STRAIGHT * abs(whole.mean()), min(3 * noise / span, abs(whole.mean())))
    if max(abs(third.mean() - whole.mean()) for third in (middle, outer)) < tolerance:
        slopes, reach, doubt = whole, FARTHEST * extent, bend / 2
    else:
        # What was flattening goes on flattening, and what turned round is not followed.
        ratio = np.clip(outer.mean() / (middle.mean() or np.inf), 0, 1)
        slopes, reach, doubt = outer * ratio**0.5, span, bend
    at_edge = curves[-1]
    gain = np.cov(at_edge, slopes)[0, 1] / at_edge.var(ddof=1) if np.ptp(at_edge) > 1e-6 else 0.0
    unexplained = slopes - gain * at_edge
    return Edge(
        value=value,
        slope=unexplained.mean(),
        slope_gain=gain,
        slope_error=np.sqrt(
            unexplained.var() + doubt**2 + (noise / span) ** 2 + (LEAST_ERROR * slopes.mean()) ** 2
        ),
        reach=reach,
    )


def _over_the_tail(edge: Edge, validated: Validated, column: int, inner: float, sign: int) -> Edge:
    """A network learns little from the few rows of a long tail, so a line may take over sooner.

    It does, from `inner` on, if it would have lowered those rows' out-of-fold errors.
    """
    beyond = sign * (validated.dataset.take_column(validated.rows, column) - inner)
    length = abs(edge.value - inner)
    in_tail = np.flatnonzero((beyond > 0) & (beyond <= length))
    if len(in_tail) < 5:
        return edge
    kept = in_tail[np.argsort(beyond[in_tail])[-TAIL_ROWS:]]
    tail, x = validated.only(kept), validated.dataset.take(validated.rows[kept])
    at_edge = _curves(validated.blend, x, column, np.array([inner, edge.value]))
    slopes = edge.slope + edge.slope_gain * at_edge[0]
    change = at_edge[0] + slopes * beyond[kept] - validated.blend.raw(x)
    on_line = tail._replace(out_of_fold=tail.out_of_fold + change)
    if edge.reach > length and np.sum(on_line.residuals**2) < 0.9 * np.sum(tail.residuals**2):
        return edge.replace(value=inner)
    off_line = np.mean(at_edge[0] + slopes * min(length, edge.reach) - at_edge[1])
    return edge.replace(offset_error=float(abs(off_line)))
