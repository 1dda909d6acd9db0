"""Choosing the effects of text and ids that lower the out-of-fold error."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from tabfit.reading.rows import are_usable
from tabfit.sparse.design import Designs
from tabfit.sparse.factors import dot_products, factorise
from tabfit.sparse.ridge import AdditiveModel, Folds
from tabfit.sparse.terms import Analyzer

FIRST_PENALTY, FIRST_TEXT_PENALTY = 8.0, 2.5
FACTOR_PENALTIES = (30.0, 15.0, 7.0, 3.0, 1.0)
LONGEST_PREFIX = 16
# So many ids are tried in pairs, with so many other columns, and so many pairs are fitted.
PAIRED_IDS, PARTNERS, FITTED_PAIRS = 4, 12, 8
BINS, WINDOWS = 24, (1, 2, 4, 8)
# As a z-score. What promises less is not worth fitting.
LEAST_PROMISE = 2.0

Analyzers = tuple[Analyzer, ...]


class Columns(NamedTuple):
    texts: list[str]
    ids: list[str]
    covariates: list[str]
    """The other features. Effects are what text and ids add to these."""
    partners: list[str]
    """The covariates whose effect may differ from one id to the next."""


class Selection(NamedTuple):
    effects: list[tuple[Analyzers, float]]
    """Each with its penalty, as are the others."""
    products: list[tuple[Analyzers, float]]
    covariate_penalty: float


def select_effects(designs: Designs, columns: Columns, y: np.ndarray, folds: Folds) -> Selection:
    """Forward selection: text, then ids from coarse to fine, then pairs."""
    tried: dict[object, Analyzers] = {}

    def extended(model: AdditiveModel, *analyzers: Analyzer) -> AdditiveModel:
        if model.promise(x := designs.of(*analyzers).x) < LEAST_PROMISE:
            return model
        tried[key := len(tried)] = analyzers
        penalty = FIRST_TEXT_PENALTY if analyzers[0].unit == "ngrams" else FIRST_PENALTY
        return model.or_better(model.with_block(key, x, penalty))

    model = AdditiveModel(folds, np.repeat(y[:, None], folds.training.shape[1], axis=1))
    model = model.with_block(None, designs.covariates(columns.covariates, y), FIRST_PENALTY)
    levels = [Analyzer(column=name, unit="level") for name in columns.ids]
    for name in columns.texts:
        model = extended(model, Analyzer(column=name, unit="ngrams"))
    for level in levels:
        # Its spelling tells a level apart too, and must do better than that.
        spelt = model
        for analyzer in _spellings(designs, level.column):
            spelt = extended(spelt, analyzer)
        plain = extended(model, level)
        model = plain if spelt is model else plain.or_better(extended(spelt, level))
        if not _has_words(designs, level.column):  # The telling part may be anywhere in a code.
            model = extended(model, level.replace(unit="ngrams"))
    model = model.backfitted() if len(model.blocks) > 2 else model

    pairs = list(_pairs(designs, levels[:PAIRED_IDS], columns.partners[:PARTNERS]))
    promises = [model.promise(designs.of(*pair).x) for pair in pairs]
    unpaired = model
    for at in np.argsort(promises)[::-1][:FITTED_PAIRS]:
        model = extended(model, *pairs[at])
    model = model if model is unpaired else model.backfitted()

    products: list[tuple[Analyzers, float]] = [
        (pair, penalty)
        for pair in combinations(levels[:PAIRED_IDS], 2)
        if (penalty := _factor_penalty(designs, pair, model))
    ]
    effects = [(tried[key], block.penalty) for key, block in model.blocks.items() if key in tried]
    return Selection(effects, products, model.blocks[None].penalty)


def _spellings(designs: Designs, name: str) -> Iterator[Analyzer]:
    """The words of names; of codes, the prefixes that part them into ever more groups."""
    keys = list(designs.rows.levels[name].counts())
    if _has_words(designs, name):
        yield Analyzer(column=name, unit="ngrams")
        return
    groups = 1
    for size in range(1, LONGEST_PREFIX + 1):
        if groups < (count := len({key[:size] for key in keys})) < 0.8 * len(keys):
            groups = count
            yield Analyzer(column=name, unit="level", size=size)


def _has_words(designs: Designs, name: str) -> bool:
    keys = designs.rows.levels[name].keys[:1000]
    return sum(not key.isalnum() and not any(map(str.isdigit, key)) for key in keys) > len(keys) / 3


def _pairs(designs: Designs, ids: list[Analyzer], partners: list[str]) -> Iterator[Analyzers]:
    yield from combinations(ids, 2)
    others = [analyzer for name in partners for analyzer in _as_partner(designs, name)]
    others += [level.replace(unit="words") for level in ids if _has_words(designs, level.column)]
    yield from ((level, other) for level in ids for other in others if other.column != level.column)


def _as_partner(designs: Designs, name: str) -> Iterator[Analyzer]:
    if name in designs.rows.levels:
        yield Analyzer(column=name, unit="level")
        return
    values = designs.rows.values[name]
    if len(values := values[are_usable(values)]):
        shares = np.arange(1, BINS) / BINS
        edges = np.unique(np.quantile(values, shares, method="lower")).tolist()
        for size in WINDOWS:
            if size == 1 or 2 * size <= len(edges):
                yield Analyzer(column=name, unit="window", size=size, edges=edges)


def _factor_penalty(designs: Designs, pair: Analyzers, model: AdditiveModel) -> float | None:
    """The best one on the last fold, if the product of the two ids gains anything there."""
    left, right = (designs.of(level).x.tocsr() for level in pair)
    if not (left.nnz and right.nnz):
        return None
    folds, before = model.folds, model.residuals
    last, after = folds.fold.max(), {}
    for penalty in FACTOR_PENALTIES:
        factors = factorise(left, right, before[:, last], folds.training[:, last], penalty)
        after[penalty] = before.copy()
        after[penalty][:, last] -= dot_products(left, right, factors)
        best = min(after, key=lambda penalty: folds.loss(after[penalty]))
        if folds.loss(after[penalty]) > 1.002 * folds.loss(after[best]):
            break
    return best if folds.improves(before, after[best]) else None
