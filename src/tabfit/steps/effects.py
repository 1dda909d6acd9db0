"""Text and ids: what their words, levels, prefixes and pairs add to the target.

One ridge regression on sparse terms estimates these effects, and each is a feature. They come
from the target, so training rows get them out of fold (Wolpert's stacking, 1992).
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from tabfit.errors import listing
from tabfit.reading.rows import Rows
from tabfit.sampling import subsample
from tabfit.sparse.design import Designs
from tabfit.sparse.effect import Effect, Lookup
from tabfit.sparse.factors import factorise
from tabfit.sparse.ngrams import MOST_CHARACTERS
from tabfit.sparse.ridge import Folds, solve_blocks
from tabfit.sparse.selection import Analyzers, Columns, select_effects
from tabfit.steps import FeatureStep, RawFeature, TrainingSample

FEWEST_ROWS = 30
# A category with fewer levels is left to the networks.
FEWEST_ID_LEVELS = 100
# Bounds the memory of fitting: longer text is fitted on fewer rows.
FITTED_CHARACTERS = 8_000_000
# Without text, so many rows for each level suffice, or else so many in all.
ROWS_PER_LEVEL, AMPLE_ROWS = 60, 30_000
WINSORISED = 0.002


class EffectStep(FeatureStep):
    order = 8

    effects: list[Effect]
    texts: list[str]
    """The columns of free text among them."""
    covariate_penalty: float

    @property
    def requirements(self) -> tuple[str, ...]:
        return ("scipy",)

    @classmethod
    def fit(cls, sample: TrainingSample) -> Self | None:
        columns = _columns(sample)
        if not (columns.texts or columns.ids):
            return None
        sample = _fitted_rows(sample, columns)
        if len(y := _target(sample)) < FEWEST_ROWS or not y.any():
            return None
        designs = Designs(sample.rows, sample.weight)
        unit = pd.factorize(sample.prepared.unit[sample.positions])[0]
        training = sample.cross_fitting_weights
        # The first folds of a forecast have too little to learn from to be judged.
        is_judged = training.sum(axis=0) >= training.sum(axis=0).max() / 3
        folds = Folds(sample.fold, training, sample.weight * is_judged[sample.fold], unit)
        found = select_effects(designs, columns, y, folds)
        effects = [_unfitted("sum", *effect) for effect in found.effects]
        if len(effects) <= 1 and all(map(_is_plain_id, effects)) and not found.products:
            return None  # The mean target of each level says as much.
        ids = [effect for effect in effects if _is_plain_id(effect)]
        effects += [effect.replace(form="frequency") for effect in ids]
        effects += [_unfitted("product", *product) for product in found.products]
        step = cls(effects=effects, texts=columns.texts, covariate_penalty=found.covariate_penalty)
        return step._solved(designs, columns, y, sample.weight[:, None])[0]

    def cross_fit(self, sample: TrainingSample) -> list[Self]:
        sample = _fitted_rows(sample, columns := _columns(sample))
        designs = Designs(sample.rows, sample.weight)
        return self._solved(designs, columns, _target(sample), sample.cross_fitting_weights)

    def transform(self, rows: Rows) -> Iterator[RawFeature]:
        for name, effects in self._by_name.items():
            values: Any = sum(effect.values(rows) for effect in effects)
            origin, partner, *_ = *effects[0].columns, None
            if origin in self.texts:
                values[rows.are_blank(origin)] = np.nan
            yield RawFeature(name, origin, values, is_cross_fitted=True, partner=partner)

    def known_levels(self, column: str) -> Iterator[str]:
        for lookup in (lookup for effect in self.effects for lookup in effect.lookups):
            for analyzer, known in zip(lookup.analyzers, lookup.halves, strict=True):
                yield from known if analyzer.column == column else ()

    @property
    def export_obstacle(self) -> str | None:
        analyzers = (a for e in self.effects for lookup in e.lookups for a in lookup.analyzers)
        names = list(dict.fromkeys(a.column for a in analyzers if a.reads_words))
        if not names:
            return None
        if texts := [name for name in names if name in self.texts]:
            return f"it reads the text of {listing(texts)}. Train with that in data.drop"
        return (
            f"it reads the words or letters of the levels of {listing(names)}. Train with "
            "features.id_effects=false"
        )

    @cached_property
    def _by_name(self) -> dict[str, list[Effect]]:
        names = (effect.name for effect in self.effects)
        return {name: [effect for effect in self.effects if effect.name == name] for name in names}

    @property
    def required_columns(self) -> list[str]:
        return list(dict.fromkeys(name for effect in self.effects for name in effect.columns))

    @property
    def partners(self) -> set[str]:
        return set(self.required_columns) - set(self.origins)

    @property
    def origins(self) -> list[str]:
        return list(dict.fromkeys(effect.origin for effect in self.effects))

    @property
    def words(self) -> dict[str, list[str]]:
        return {e.origin: words for e in self.effects if (words := e.lookups[0].words)}

    def _solved(
        self, designs: Designs, columns: Columns, y: np.ndarray, weights: np.ndarray
    ) -> list[Self]:
        """The step as fitted with each column of `weights`."""
        sums = [effect for effect in self.effects if effect.form == "sum"]
        blocks = [designs.of(*effect.lookups[0].analyzers).x for effect in sums]
        blocks.append(designs.covariates(columns.covariates, y))
        penalties = [*(effect.penalty for effect in sums), self.covariate_penalty]
        solved = solve_blocks(blocks, penalties, y[:, None], weights)
        residuals = y[:, None] - sum(x @ found for x, found in zip(blocks, solved, strict=True))
        fitted = []
        for at, effect in enumerate(self.effects):  # The sums come first.
            parts = [designs.of(*lookup.analyzers) for lookup in effect.lookups]
            copies = []
            for fit, weight in enumerate(weights.T):
                shares, offset = weight / (weight.sum() or 1), 0.0
                if effect.form == "sum":
                    offset = float(shares @ (blocks[at] @ solved[at][:, fit]))
                    tables = [(solved[at][:, fit] * parts[0].scale)[:, None]]
                elif effect.form == "frequency":
                    tables = [np.log1p(parts[0].x.T @ shares * len(y))[:, None]]
                else:
                    left = residuals[:, fit] - shares @ residuals[:, fit]
                    tables = list(factorise(parts[0].x, parts[1].x, left, weight, effect.penalty))
                copies.append(effect.with_weights([part.terms for part in parts], tables, offset))
            fitted.append(copies)
        return [self.replace(effects=list(effects)) for effects in zip(*fitted, strict=True)]


def _unfitted(form: str, analyzers: Analyzers, penalty: float) -> Effect:
    groups = [analyzers] if form == "sum" else [(analyzer,) for analyzer in analyzers]
    lookups = [Lookup(analyzers=list(group)) for group in groups]
    return Effect.model_validate({"form": form, "lookups": lookups, "penalty": penalty})


def _is_plain_id(effect: Effect) -> bool:
    first, *others = effect.lookups[0].analyzers
    return first.unit == "level" and first.size is None and not others


def _columns(sample: TrainingSample) -> Columns:
    """The ids with the most levels come first. Series have their history instead."""
    settings = sample.settings.features
    sizes = {name: len(sample.rows.levels[name].counts()) for name in sample.columns("category")}
    ids = [name for name in sizes if sizes[name] >= FEWEST_ID_LEVELS and settings.id_effects]
    ids = sorted(set(ids) - set(settings.lag_groups), key=lambda name: (-sizes[name], name))
    others = [*(name for name in sizes if name not in ids), *sample.columns("number")]
    return Columns(sample.columns("text"), ids, [*others, *sample.datetimes], others)


def _fitted_rows(sample: TrainingSample, columns: Columns) -> TrainingSample:
    """As many rows as are needed and affordable, each weighted by any exposure."""
    characters = 1
    for levels in sample.rows.only([*columns.texts, *columns.ids]).levels.values():
        lengths = np.array(list(map(len, levels.keys))).clip(max=MOST_CHARACTERS)
        characters += int(lengths[levels.codes].sum())
    count = len(sample.rows)
    most = count * FITTED_CHARACTERS // characters
    if not columns.texts:
        levels_count = sum(len(sample.rows.levels[name].counts()) for name in columns.ids)
        most = min(most, max(AMPLE_ROWS, ROWS_PER_LEVEL * levels_count))
    if name := sample.schema.name_of("exposure"):
        exposure = sample.rows.values[name]
        sample = sample._replace(weight=sample.weight * exposure / exposure.mean())
    return sample.take(subsample(np.arange(count), most))


def _target(sample: TrainingSample) -> np.ndarray:
    """Winsorised and standardised. No `model.*` setting counts, as models share their features."""
    y = sample.rows.values[sample.schema.target]
    if name := sample.schema.name_of("exposure"):
        y = y / sample.rows.values[name]
    if sample.settings.features.log_target and y.min() >= 0:
        y = np.log(y + (y.min() == 0))
    y = y.clip(*np.quantile(y, [WINSORISED, 1 - WINSORISED]))
    return (y - y.mean()) / y.std() if np.ptp(y) else np.zeros(len(y))
