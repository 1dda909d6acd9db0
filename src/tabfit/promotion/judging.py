"""The rules of `tabfit promote`, in the order in which they apply."""

from dataclasses import dataclass, field
from pathlib import Path

from mlflow.entities import Run

from tabfit.errors import TabfitError, counted, listing
from tabfit.evaluation.outcome import baseline_errors, labelled
from tabfit.evaluation.paired import Difference
from tabfit.formatting import cell_text
from tabfit.objectives import ranking_metric
from tabfit.promotion import Declined, NoBetter
from tabfit.promotion.contender import Contender, Files
from tabfit.promotion.shared_rows import (
    FEWEST_ROWS,
    SharedRows,
    Side,
    check_all_rows,
    read_champion,
)
from tabfit.reading.folders import open_data, open_test
from tabfit.reading.text import name_key
from tabfit.settings.compose import Composer
from tabfit.settings.data_files import FileSet
from tabfit.settings.project import PARAMS, data_file, project_folder
from tabfit.settings.schema import ReadingSettings
from tabfit.tracking import tags
from tabfit.tracking.ranking import error_name, metric_key, run_error
from tabfit.tracking.store import Store

# On other data, a challenger that may be worse by more than this share has not been shown sound.
LARGEST_RISK = 0.1
# A refit learns the newest rows, which the compared fit never saw. So that fit may trail by this.
REFIT_ALLOWANCE = 0.05
OTHER_ROWS = "`--on FILE` compares them on rows of yours."


@dataclass
class Findings:
    """What the challenger was compared with. It is printed, and stored with the version."""

    lines: list[str] = field(default_factory=list)
    rows: str = ""
    difference: Difference | None = None


def judge(
    store: Store, run: Run, champion_run: Run | None, file: Path | None, findings: Findings
) -> None:
    """Raises Declined unless the run is to be promoted. `findings` is filled either way."""
    if run_error(run, key := metric_key(run)) is None:
        raise Declined(f"{run.info.run_name} has no {error_name(run.data.metrics, key)}.")
    if champion_run:
        challenger, champion = (Contender(store, r, not file) for r in (run, champion_run))
        _against_champion(challenger, champion, file, findings)
    _against_baselines(run)


def _against_baselines(run: Run) -> None:
    metrics = run.data.metrics
    figure = error_name(metrics, metric_key(run))
    errors = baseline_errors(metrics, figure)
    simplest = {name: error for name, error in errors.items() if name in ("mean", "naive")}
    for label, rival in labelled(simplest, run.data.params["model.loss"]).items():
        if metrics[figure] > rival:
            raise Declined(_loses(run, figure, metrics[figure], label, rival))


def _loses(run: Run, figure: str, error: float, label: str, rival: float) -> str:
    return (
        f"{run.info.run_name} has {figure} {cell_text(error)}, and loses to {label} "
        f"({cell_text(rival)})."
    )


def _against_champion(
    challenger: Contender, champion: Contender, file: Path | None, findings: Findings
) -> None:
    try:
        target, inputs = champion.predictor.schema.target, champion.predictor.input_names
    except TabfitError as error:
        raise Declined(f"the champion cannot be compared with. {error}") from None
    if name_key(target) != name_key(challenger.predictor.schema.target):
        raise Declined(f"the champion, {champion.name}, predicts another column, {target!r}.")
    if added := [name for name in challenger.leak if name not in inputs]:
        raise Declined(
            f"{challenger.name} can compute the target from {listing(added)}, which the champion "
            "does without. Unless that is known before the target is, add it to data.drop."
        )
    mends_leak = not challenger.leak and {*champion.leak} - {*challenger.predictor.input_names}

    key = metric_key(challenger.run)
    errors = [run_error(model.run, key) for model in (challenger, champion)]
    has_same_folds = challenger.tags[tags.TASK] == champion.tags.get(tags.TASK)
    if mends_leak:
        if not has_same_folds:
            _check_rows_beside_leak(challenger, champion, findings)
        findings.lines.append(
            f"The champion's errors are not compared: it computes the target from "
            f"{listing(champion.leak)}, and this model does not."
        )
    elif has_same_folds and not file and errors[0] is not None and errors[1] is not None:
        jackknives = [model.outcome.val_jackknives.get(key) for model in (challenger, champion)]
        figure = error_name(challenger.run.data.metrics, key)
        rows = f"the same {'validation' if figure.startswith('val') else 'training'} rows"
        difference = Difference.of([errors[0], errors[1]], jackknives)
        _note(findings, challenger, rows, difference)
        if difference.change > 0:
            raise _loses_to_champion(challenger, champion, figure, difference)
    else:
        _on_shared_rows(challenger, champion, file, findings)


def _read_table(challenger: Contender, file: Path | None) -> tuple[Side, Files]:
    predictor, data = challenger.predictor, challenger.outcome.settings.data
    if file:
        files = Files([predictor.open(file, ReadingSettings())], ReadingSettings(), False)
        return Side.of(challenger, files), files
    try:
        if (
            not FileSet.at(data_file(data.path)).base.exists()
            and (project_folder() / PARAMS).exists()
        ):
            data = Composer(project_folder()).compose().data  # As for a model from a notebook.
        tests = [open_test(data, predictor.expected)] if data.test_path else []
        side = Side.of(challenger, files := Files([open_data(data), *tests], data, True))
    except TabfitError as error:
        raise Declined(
            f"the comparison needs the table that {challenger.name} was trained on. {error} "
            f"`dvc pull` may fetch it, or {OTHER_ROWS}"
        ) from None
    # What a refit learnt from its test rows shows in no comparison, so they must all be checked.
    if challenger.is_refitted and side.rows.is_used.sum() < len(side.record):
        raise Declined(f"{data.path} has lost rows since {challenger.name} was trained on it.")
    return side, files


def _check_rows_beside_leak(challenger: Contender, champion: Contender, findings: Findings) -> None:
    side, files = _read_table(challenger, None)
    try:
        theirs = read_champion(champion, files)
    except Declined:  # The table may have lost the very column.
        if champion.record:
            check_all_rows(side, champion.record)
        return
    metric = ranking_metric(challenger.outcome.settings)
    SharedRows(side, theirs, metric, findings.lines).check_new_rows(trusts_champion=False)


def _on_shared_rows(
    challenger: Contender, champion: Contender, file: Path | None, findings: Findings
) -> None:
    side, files = _read_table(challenger, file)
    metric = ranking_metric(challenger.outcome.settings)
    shared = SharedRows(side, read_champion(champion, files), metric, findings.lines)
    if not file:
        shared.check_new_rows(trusts_champion=not champion.leak)
    held_out = shared.held_out(whole_file=bool(file))
    mask, kind = held_out & ~shared.champion.has_seen, "that neither fit has seen"
    is_fresher = not file and challenger.is_refitted and shared.is_new.any()
    if shared.has_shifted and not is_fresher and (mask & shared.is_new).sum() >= FEWEST_ROWS:
        mask, kind = mask & shared.is_new, f"since the shift {kind}"
    if not champion.record and not file:
        findings.lines.append(
            "The champion kept no record of its rows, so they are inferred from their number."
        )
        if mask.sum() < FEWEST_ROWS <= held_out.sum():  # To win against these odds is proof too.
            mask, kind = held_out, "that favour the champion, which has seen some"
    if mask.sum() < FEWEST_ROWS:
        raise Declined(
            f"there are too few rows to compare it with the champion: {mask.sum():,} that neither "
            f"has seen, where it takes {FEWEST_ROWS}. Wait for more, or {OTHER_ROWS}"
        )

    difference, rows = shared.difference(mask), f"{counted(int(mask.sum()), 'row')} {kind}"
    _note(findings, challenger, rows, difference)
    low, high = difference.range or (0, 0)
    recipes = [
        m.outcome.settings.model_dump(exclude={"data", "tracking"}) for m in (challenger, champion)
    ]
    if (
        is_fresher
        and difference.change <= REFIT_ALLOWANCE
        and (low <= 0 or recipes[0] == recipes[1])
    ):
        findings.lines.append(
            "Both fits are from before the refit, which also learns the new rows."
        )
    elif difference.change > 0:
        raise _loses_to_champion(challenger, champion, metric.label, difference)
    elif high > LARGEST_RISK:
        raise NoBetter(
            f"there are too few rows to tell it from the champion: it may be {high:.0%} worse. "
            f"Wait for more, or {OTHER_ROWS}"
        )


def _note(findings: Findings, challenger: Contender, rows: str, found: Difference) -> None:
    findings.rows, findings.difference = rows, found
    findings.lines.append(
        f"On {rows}: {challenger.outcome.metric_label} {cell_text(found.challenger)} against the "
        f"champion's {cell_text(found.champion)} ({found.describe()})."
    )


def _loses_to_champion(
    challenger: Contender, champion: Contender, figure: str, found: Difference
) -> Declined:
    label = f"the champion, {champion.name}"
    return NoBetter(_loses(challenger.run, figure, found.challenger, label, found.champion))
