"""Scoring two models on rows that neither has seen, once the table's new rows are checked."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from tabfit.errors import TabfitError, counted, listing
from tabfit.evaluation.monitoring import compare_with_reference
from tabfit.evaluation.paired import Difference, jackknife
from tabfit.evaluation.reference import Predicted, built_in_metrics
from tabfit.evaluation.row_record import RowRecord, Sides
from tabfit.features.dataset import sampled
from tabfit.formatting import cell_text
from tabfit.metrics import Metric
from tabfit.promotion import Declined
from tabfit.promotion.contender import Contender, Files, View
from tabfit.promotion.new_rows import Fault, column_faults, target_faults
from tabfit.promotion.old_runs import presumed_record
from tabfit.reading.text import find_names

FEWEST_ROWS = 20
NAMED_FAULTS = 3


@dataclass
class Side:
    """A model, and what each row of the table was to it."""

    model: Contender
    view: View
    record: RowRecord
    rows: Sides

    @classmethod
    def of(cls, model: Contender, files: Files) -> Self:
        """Of a file of the user's, a model without a record is taken to have seen nothing."""
        view = View(model.predictor, files)
        none = view.hashes[:0]
        record = model.record or (
            presumed_record(model, view) if files.is_table else RowRecord(none, none, none, {})
        )
        return cls(model, view, record, record.sides(view.hashes))

    @property
    def has_seen(self) -> np.ndarray:
        return self.rows.is_trained | (self.model.saw_test_rows & (self.rows.test_place >= 0))

    def sample(self, mask: np.ndarray) -> np.ndarray:
        return sampled(np.flatnonzero(mask), self.view.predictor.schema)


@dataclass
class SharedRows:
    challenger: Side
    champion: Side
    metric: Metric
    lines: list[str] = field(default_factory=list)
    """What was found, for the user."""
    has_shifted: bool = False

    @property
    def is_new(self) -> np.ndarray:
        """The challenger's rows that the champion's table lacked."""
        return self.challenger.rows.is_used & ~self.champion.rows.is_used

    def check_new_rows(self, trusts_champion: bool) -> None:
        """Decline if they look spoiled, and else say how they differ."""
        champion, challenger = self.champion, self.challenger
        count, lost = int(self.is_new.sum()), len(champion.record) - champion.rows.is_used.sum()
        if count or lost:
            gone = f", and lacks {lost:,} of the champion's" if lost else ""
            self.lines.append(f"The table has {counted(count, 'new row')}{gone}.")
        if not count:
            return
        view, positions = champion.view, champion.sample(self.is_new)
        rows, target = view.take(positions), view.predictor.schema.target
        faults = list(column_faults(champion.record.columns, rows, target))
        dropped = find_names(challenger.model.outcome.settings.data.drop, view.names).values()
        _decline_for([fault for fault in faults if fault.column not in dropped], positions)
        if faults or not trusts_champion:  # Its predictions say nothing of the targets.
            return

        new, matrix = view.predict(rows)
        old = new.take(positions[:0])
        if len(known := champion.sample(champion.rows.is_used)):
            old, _ = view.predict(view.take(known))
        outcome, is_unfamiliar = champion.model.outcome, np.zeros(len(rows), dtype=bool)
        for name in matrix.gaps.keys() & rows.levels.keys():
            is_unfamiliar |= matrix.gaps[name]
        rmse = outcome.metrics[f"{outcome.judged_on}_rmse"]
        _decline_for(list(target_faults(target, old, new, rmse, is_unfamiliar)), positions)
        checks = view.predictor.input_checks()
        checks.observe(rows, matrix)
        if drifted := checks.drifted():
            self.lines.append(f"Drifted in the new rows: {listing(drifted)}.")
        self._note_shift(new, view.predictor.features.are_new_subjects(matrix.x))

    def _note_shift(self, new: Predicted, are_new_subjects: np.ndarray) -> None:
        """As `tabfit evaluate` judges it."""
        predictor = self.champion.view.predictor
        metrics = built_in_metrics(predictor) | {self.metric.key: self.metric}
        profiles = predictor.spec.reference.profiles if predictor.spec.reference else []
        if not (key := next((p.metric for p in profiles if p.metric in metrics), None)):
            return
        profiles, metric = [p for p in profiles if p.metric == key], metrics[key]
        for found in compare_with_reference(predictor, profiles, new, are_new_subjects, metric):
            if (found.has_larger_errors or found.has_shifted_total) and not self.has_shifted:
                self.has_shifted = True
                bias = -np.average(new.residuals, weights=new.weight)
                self.lines.append(
                    f"The world has shifted: on the new rows the champion's {metric.label} is "
                    f"{cell_text(found.error)}, where it was {cell_text(found.reference_error)}. "
                    f"{predictor.schema.target!r} averages {cell_text(abs(bias))} "
                    f"{'above' if bias > 0 else 'below'} its predictions."
                )

    def held_out(self, whole_file: bool) -> np.ndarray:
        """A mask of the challenger's test rows, else its validation rows, else all it never saw."""
        challenger = self.challenger
        if not whole_file and (is_test := challenger.rows.test_place >= 0).any():
            return is_test & ~challenger.has_seen
        if not whole_file and (is_validated := ~np.isnan(challenger.rows.out_of_fold)).any():
            return is_validated
        return challenger.view.is_usable & ~challenger.has_seen & ~challenger.rows.is_left_out

    def difference(self, mask: np.ndarray) -> Difference:
        sides = (self.challenger, self.champion)
        positions = min((side.sample(mask) for side in sides), key=len)
        rows = [side.view.take(positions) for side in sides]
        order = np.argsort(self.challenger.rows.test_place[positions], kind="stable")
        origin, reference = None, self.challenger.view.predictor.spec.reference
        if reference and reference.newest and (time := reference.newest[0]) in rows[0].values:
            order = np.argsort(rows[0].values[time], kind="stable")
            origin = float(rows[0].values[time][order[0]])
        first, second = (s.view.predict(r, origin)[0] for s, r in zip(sides, rows, strict=True))
        stored = self.challenger.rows.out_of_fold[positions]
        first = first._replace(predictions=np.where(np.isnan(stored), first.predictions, stored))
        # The challenger's reading of the targets and the weights holds for both.
        pair = [first.take(order), first._replace(predictions=second.predictions).take(order)]
        errors = [self.metric(*found) for found in pair]
        if not np.isfinite(errors).all():
            raise Declined(f"{self.metric.label} is not defined on the rows to compare on.")
        return Difference.of(errors, [jackknife(found, self.metric) for found in pair])


def read_champion(model: Contender, files: Files) -> Side:
    try:
        return Side.of(model, files)
    except TabfitError as error:
        raise Declined(f"the champion cannot be scored on the same rows. {error}") from None


def check_all_rows(challenger: Side, champions: RowRecord) -> None:
    """Where it cannot be told which rows are new."""
    view, positions = challenger.view, challenger.sample(challenger.rows.is_used)
    if len(positions):
        faults = column_faults(
            champions.columns, view.take(positions), view.predictor.schema.target
        )
        _decline_for(list(faults), positions)


def _decline_for(faults: list[Fault], positions: np.ndarray) -> None:
    if faults:
        named = "; ".join(fault.describe(positions) for fault in faults[:NAMED_FAULTS])
        more = f"; and {len(faults) - NAMED_FAULTS} more" if len(faults) > NAMED_FAULTS else ""
        raise Declined(f"the new rows look spoiled: {named}{more}. Correct them and train again.")
