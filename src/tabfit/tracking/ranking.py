"""Ranking runs by validation error. Test error never selects."""

from collections.abc import Iterable, Sequence

from mlflow.entities import Run

from tabfit.errors import counted
from tabfit.evaluation.outcome import Metrics, baseline_errors, errors_text
from tabfit.table.summary import cell_text
from tabfit.terminal import aligned
from tabfit.tracking import tags

SCORING_KEYS = ("split.seed", "split.folds", "data.weight")


def ranking_error(metrics: Metrics) -> tuple[str, float]:
    part = "val" if "val_rmse" in metrics else "train"
    return part, metrics[f"{part}_rmse"]


def comparable_groups(runs: Iterable[Run]) -> list[list[Run]]:
    """Each group is ranked, the best first."""
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(run.data.tags[tags.TASK], []).append(run)
    return [sorted(own, key=lambda run: ranking_error(run.data.metrics)) for own in groups.values()]


def ranking_text(ranked: Sequence[Run], most: int) -> str:
    best, shown = ranked[0], ranked[:most]
    part, params = ranking_error(best.data.metrics)[0], best.data.params
    keys = _differing(shown)
    rows = [["", "run", f"{part}_rmse", "± folds", *keys]]
    for place, run in enumerate(shown, start=1):
        figures = (ranking_error(run.data.metrics)[1], run.data.metrics.get("val_rmse_std"))
        settings = (run.data.params.get(key, "")[:30] for key in keys)
        rows.append([str(place), run.info.run_id[:8], *map(cell_text, figures), *settings])
    rules = (f"{key}={params[key]}" for key in SCORING_KEYS if params[key] != "null")
    title = f"{params['data.target']} in {params['data.path']}: {counted(len(ranked), 'run')}."
    lines = [
        f"{title} {best.data.tags[tags.SPLIT]}",
        f"Data {best.data.tags[tags.DATA_DIGEST][:8]}, {', '.join(rules)}.",
        aligned(rows),
        f"Baselines' {part}_rmse: {errors_text(baseline_errors(best.data.metrics, part))}.",
    ]
    warned: dict[str, list[str]] = {}
    for place, run in enumerate(shown, start=1):
        if warning := run.data.tags.get(tags.WARNING):
            warned.setdefault(warning, []).append(str(place))
    lines += [f"Warning for {', '.join(places)}: {text}" for text, places in warned.items()]
    if part == "train":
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
