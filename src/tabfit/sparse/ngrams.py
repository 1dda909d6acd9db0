"""Texts as bags of words and of character n-grams, in any script."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array, hstack

from tabfit.reading.text import UNSPACED_LETTER

MOST_CHARACTERS = 5000
CHARACTER_NGRAMS = (3, 4, 5)
# Starts a character n-gram, which tells it from a word. No cell holds one after parsing.
CHARACTER_MARK = "\t"
# Punctuation, an emoji, or a letter of a script without spaces, with its accents.
_WORD_BY_ITSELF = rf"((?:{UNSPACED_LETTER}|[^\pL\pN\pM\s])\pM*)"


class Bag(NamedTuple):
    """A matrix of [rows, terms], and the terms."""

    matrix: csr_array
    terms: pa.Array


def one_hot(codes: np.ndarray, width: int) -> csr_array:
    return csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), (len(codes), width))


def split_words(texts: Sequence[str]) -> pa.ListArray:
    """For each text, its words. Where a script has no spaces, each letter counts as one."""
    return _split(pc.replace_substring_regex(_shortened(texts), _WORD_BY_ITSELF, r" \1 "))


def words(texts: Sequence[str]) -> Bag:
    return _normalised(_bag(len(texts), *_flattened(split_words(texts))))


def ngrams(texts: Sequence[str]) -> Bag:
    """Words, pairs of words, and character n-grams within what spaces set apart."""
    bags = [_normalised(_word_ngrams(texts)), _normalised(_character_ngrams(texts))]
    matrix = hstack([bag.matrix for bag in bags], format="csr")
    return Bag(matrix, pa.concat_arrays([bag.terms for bag in bags]))


def as_written(term: str) -> str:
    """A pair of words, without the space that its script does not have."""
    pattern = rf"({UNSPACED_LETTER}\pM*) ({UNSPACED_LETTER})"
    return str(pc.replace_substring_regex(term, pattern, r"\1\2").as_py())


def without_term(texts: pa.Array, term: str) -> pa.Array:
    """The texts with a word, or a pair of words, cut out."""
    tokens = term.split()
    stands_alone = pc.match_substring_regex(tokens, f"^{_WORD_BY_ITSELF}").to_pylist()
    border = rf"[^\pL\pN\pM]|{UNSPACED_LETTER}"
    before = "()" if stands_alone[0] else f"(^|{border})"
    after = "()" if stands_alone[-1] else f"($|{border})"
    inner = r"\s*".join(map(re.escape, tokens))
    return pc.replace_substring_regex(texts, before + inner + after, r"\1\2")


def _word_ngrams(texts: Sequence[str]) -> Bag:
    rows, tokens = _flattened(split_words(texts))
    first = np.flatnonzero(rows[1:] == rows[:-1])
    pairs = pc.binary_join_element_wise(tokens.take(first), tokens.take(first + 1), " ")
    return _bag(len(texts), np.append(rows, rows[first]), pa.concat_arrays([tokens, pairs]))


def _character_ngrams(texts: Sequence[str]) -> Bag:
    """Each distinct word is cut up once."""
    chunks = _bag(len(texts), *_flattened(_split(_shortened(texts))))
    pieces = [
        [
            CHARACTER_MARK + padded[start : start + size]
            for size in CHARACTER_NGRAMS
            for start in range(len(padded) - size + 1)
        ]
        for padded in (f" {chunk} " for chunk in chunks.terms.to_pylist())
    ]
    of_chunks = _bag(len(pieces), *_flattened(pa.array(pieces, pa.list_(pa.string()))))
    return Bag(chunks.matrix @ of_chunks.matrix, of_chunks.terms)


def _shortened(texts: Sequence[str]) -> pa.Array:
    return pa.array([text[:MOST_CHARACTERS] for text in texts], pa.string())


def _split(texts: pa.Array) -> pa.ListArray:
    return pc.utf8_split_whitespace(pc.utf8_trim_whitespace(texts))


def _flattened(lists: pa.ListArray) -> tuple[np.ndarray, pa.Array]:
    """Each token's row, and the tokens. An empty text has none."""
    is_token = pc.not_equal(tokens := lists.flatten(), "")
    return pc.list_parent_indices(lists).filter(is_token).to_numpy(), tokens.filter(is_token)


def _bag(count: int, rows: np.ndarray, tokens: pa.Array) -> Bag:
    encoded = tokens.dictionary_encode()
    places, shape = (rows, encoded.indices.to_numpy()), (count, len(encoded.dictionary))
    return Bag(csr_array((np.ones(len(rows)), places), shape), encoded.dictionary)


def _normalised(bag: Bag) -> Bag:
    """Whether a row has each term, at unit length.

    Terms that a model does not store count in that length, so it needs no vocabulary.
    """
    sizes = np.diff(bag.matrix.indptr)
    bag.matrix.data[:] = np.repeat(sizes.clip(min=1) ** -0.5, sizes)
    return bag
