"""Ranking runs by validation error. Test error never selects."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from mlflow.entities import Run

from tabfit.errors import counted
from tabfit.evaluation.outcome import baseline_errors, errors_text, labelled
from tabfit.formatting import cell_text
from tabfit.metrics import METRICS
from tabfit.terminal import aligned
from tabfit.tracking import tags

SCORING_KEYS = ("split.seed", "split.folds", "data.weight")


class Ranking(NamedTuple):
    """Runs that were scored on the same rows by one metric, the best first."""

    metric: str
    """Its key, such as `mae` or `pinball@0.9`."""
    runs: list[Run]


def metric_key(run: Run) -> str:
    return run.data.tags.get(tags.METRIC, "rmse")


def metric_name(key: str) -> str:
    return key.partition("@")[0]


def error_name(metrics: Mapping[str, float], key: str) -> str:
    """The logged figure that ranks by this metric, such as `val_mae`."""
    return f"{_ranked_part(metrics)}_{metric_name(key)}"


def _ranked_part(metrics: Mapping[str, float]) -> str:
    return "val" if "val_rmse" in metrics else "train"


def run_error(run: Run, key: str) -> float | None:
    """The run's error by the metric with this key, if the run has it."""
    tagged = metric_key(run)
    if key != tagged and (key not in (*METRICS, "mase") or key == metric_name(tagged)):
        return None  # Such as the pinball loss of another quantile, which has the same name.
    return run.data.metrics.get(error_name(run.data.metrics, key))


def rankings(runs: Iterable[Run], metric: str | None = None) -> list[Ranking]:
    """By each run's own metric, or by the one named. Runs that lack that one are left out."""
    groups: dict[tuple[str, str], list[tuple[float, Run]]] = {}
    for run in runs:
        key = metric_key(run)
        if metric and metric not in (metric_name(key), key.partition("@")[2]):
            key = metric
        error = run_error(run, key)
        if error is not None or not metric:
            scored = (math.inf if error is None else error, run)
            groups.setdefault((run.data.tags[tags.TASK], key), []).append(scored)
    return [
        Ranking(key, [run for _, run in sorted(group, key=lambda scored: scored[0])])
        for (_, key), group in groups.items()
    ]


def ranking_text(ranking: Ranking, most: int) -> str:
    """A table of the first runs, with the settings in which they differ."""
    best, shown = ranking.runs[0], ranking.runs[:most]
    metrics, params = best.data.metrics, best.data.params
    figure, keys = error_name(metrics, ranking.metric), _differing(shown)
    rows = [["", "run", figure, "± folds", *keys]]
    for place, run in enumerate(shown, start=1):
        figures = (run_error(run, ranking.metric), run.data.metrics.get(f"{figure}_std"))
        settings = (run.data.params.get(key, "")[:30] for key in keys)
        rows.append([str(place), run.info.run_id[:8], *map(cell_text, figures), *settings])
    rules = [f"{key}={params[key]}" for key in SCORING_KEYS if params[key] != "null"]
    rules += [f"metric {ranking.metric}"] if ranking.metric not in METRICS else []
    title = (
        f"{params['data.target']} in {params['data.path']}: {counted(len(ranking.runs), 'run')}."
    )
    lines = [
        f"{title} {best.data.tags[tags.SPLIT]}",
        f"Data {best.data.tags[tags.DATA_DIGEST][:8]}, {', '.join(rules)}.",
        aligned(rows),
    ]
    if baselines := labelled(baseline_errors(metrics, figure), params["model.loss"]):
        lines.append(f"Baselines' {figure}: {errors_text(baselines)}.")
    warned: dict[str, list[str]] = {}
    for place, run in enumerate(shown, start=1):
        if warning := run.data.tags.get(tags.WARNING):
            warned.setdefault(warning, []).append(str(place))
    lines += [f"Warning for {', '.join(places)}: {text}" for text, places in warned.items()]
    if _ranked_part(metrics) == "train":
        lines.append("These runs have no validation rows; a low training error may be overfitting.")
    return "\n".join(lines)


def _differing(runs: Sequence[Run]) -> list[str]:
    """Settings that differ, less those that differ only because the model does."""
    by_model: dict[str, list[Run]] = {}
    for run in runs:
        by_model.setdefault(run.data.params["model.name"], []).append(run)
    keys = sorted({key for run in runs for key in run.data.params})

    def differs(key: str) -> bool:
        groups = by_model.values() if key.startswith("model.") and key != "model.name" else [runs]
        return any(len({run.data.params.get(key) for run in group}) > 1 for group in groups)

    return sorted(filter(differs, keys), key=lambda key: key != "model.name")
