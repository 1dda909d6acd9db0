"""The words that move the prediction most, by occlusion: predicting again without each."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabfit.evaluation.diagnostics import Diagnostics
from tabfit.reading.rows import Levels
from tabfit.sparse.ngrams import as_written, without_term

# Of a column's weightiest words so many are looked for, and so many of those found are tried.
SEARCHED_WORDS, TRIED_WORDS, SHOWN_WORDS = 400, 80, 16
SEARCHED_ROWS, TRIED_ROWS, FEWEST_ROWS = 3000, 20, 3
MOST_COLUMNS = 3
# A word that moves the prediction by less than this share of what the first does is not shown.
LEAST_SHARE = 0.1


class Word(NamedTuple):
    text: str
    rows: int
    change: float
    """The mean prediction of rows with the word, less that of the same rows without it."""


def telling_words(found: Diagnostics, ranked: list[str]) -> dict[str, list[Word]]:
    """For the first columns that are read as text, from the most raising to the most lowering."""
    known = {name: w for step in found.predictor.features.steps for name, w in step.words.items()}
    columns = [name for name in ranked if name in known][:MOST_COLUMNS]
    return {name: words for name in columns if (words := _telling(found, name, known[name]))}


def _telling(found: Diagnostics, column: str, terms: list[str]) -> list[Word]:
    texts = pa.array(found.rows.levels[column].texts()[:SEARCHED_ROWS], pa.string())
    words: dict[str, Word] = {}
    for term in terms[:SEARCHED_WORDS]:
        rows = np.flatnonzero(pc.match_substring(texts, term.split()[0]))
        if len(rows) < FEWEST_ROWS or len(words) == TRIED_WORDS:
            continue
        edited = without_term(texts.take(rows), term)
        has_term = np.flatnonzero(pc.not_equal(edited, texts.take(rows)))
        if len(has_term) >= FEWEST_ROWS:
            tried = has_term[:TRIED_ROWS]
            change = _change(found, column, rows[tried], edited.take(tried).to_pylist())
            words[term] = Word(as_written(term), len(has_term), change)

    # A word stands for the pairs that it is in, unless a pair is the better evidence.
    distinct: list[Word] = []
    seen: set[str] = set()
    for term in sorted(words, key=lambda term: -abs(words[term].change) * words[term].rows ** 0.5):
        if seen.isdisjoint(term.split()):
            distinct.append(words[term])
            seen.update(term.split())
    shown = sorted(distinct, key=lambda word: -abs(word.change))[:SHOWN_WORDS]
    shown = [word for word in shown if abs(word.change) > LEAST_SHARE * abs(shown[0].change)]
    return sorted(shown, key=lambda word: -word.change)


def _change(found: Diagnostics, column: str, index: np.ndarray, texts: list[str]) -> float:
    features, rows = found.predictor.features, found.rows.take(index)
    is_effect = [at for at in features.cross_fitted if features.origins[at] == column]
    x = np.stack([found.x[index]] * 2)
    x[0][:, is_effect] = features.transform(rows).x[:, is_effect]
    rows.levels[column] = Levels(np.arange(len(texts)), texts)
    x[1][:, is_effect] = features.transform(rows).x[:, is_effect]
    with_word, without = found.predictor.outputs(np.concatenate(x))[0].reshape(2, -1)
    return float((with_word - without).mean())
