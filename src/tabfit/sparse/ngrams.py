"""Texts as bags of words and of character n-grams, in any script."""

import re
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from tabfit.reading.text import UNSPACED_LETTER
from tabfit.sparse.product import Product, Sparse, side_by_side

MOST_CHARACTERS = 5000
CHARACTER_NGRAMS = (3, 4, 5)
# Beside words. Below 1, as n-grams that several words share add up.
CHARACTER_WEIGHT = 0.85
# Starts a character n-gram, which tells it from a word. No cell holds one after parsing.
CHARACTER_MARK = "\t"
# Punctuation, an emoji, or a letter of a script without spaces, with its accents.
_WORD_BY_ITSELF = rf"((?:{UNSPACED_LETTER}|[^\pL\pN\pM\s])\pM*)"
# The same within ASCII. The other takes milliseconds to compile, at each call.
_ASCII_PUNCTUATION = r"([^[:alnum:]\s])"


class Bag(NamedTuple):
    """A matrix of [rows, terms], and the terms."""

    matrix: Sparse
    terms: pa.Array


class Tokens(NamedTuple):
    """The tokens of several texts, in order. Text `t` has `codes[offsets[t]:offsets[t + 1]]`."""

    offsets: np.ndarray
    codes: np.ndarray
    distinct: pa.Array

    @classmethod
    def split(cls, texts: pa.Array) -> Self:
        """At white space. An empty text has none."""
        # Trimmed, as Arrow may leave a space on the last token.
        lists = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(texts))
        is_token = pc.not_equal(tokens := lists.flatten(), "")
        before = np.append(0, is_token.to_numpy(zero_copy_only=False).cumsum())
        return cls.of(before[lists.offsets.to_numpy()], tokens.filter(is_token))

    @classmethod
    def of(cls, offsets: np.ndarray, tokens: pa.Array) -> Self:
        encoded = tokens.dictionary_encode()
        return cls(offsets, encoded.indices.to_numpy(), encoded.dictionary)

    def presence(self) -> csr_array:
        """[texts, distinct]: whether a text has the token."""
        ones, shape = np.ones(len(self.codes), bool), (len(self.offsets) - 1, len(self.distinct))
        matrix = csr_array((ones, self.codes, self.offsets.astype(np.int32)), shape, copy=True)
        matrix.sum_duplicates()
        return matrix


def one_hot(codes: np.ndarray, width: int) -> csr_array:
    return csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), (len(codes), width))


def words(texts: Sequence[str]) -> Bag:
    found = _words(_chunks(texts))
    return Bag(_normalised(found.presence()), found.distinct)


def ngrams(texts: Sequence[str]) -> Bag:
    """Words, pairs of words, and character n-grams within what spaces set apart.

    A character n-gram counts once for each distinct chunk that has it. So the matrix is a product,
    and each chunk is cut up and weighed once, however many rows have it.
    """
    chunks = _chunks(texts)
    of_words, of_chunks = _word_ngrams(_words(chunks)), _character_ngrams(chunks.distinct)
    sizes = np.diff((spelling := of_chunks.matrix.tocsr()).indptr)
    characters = Product(_normalised(chunks.presence(), sizes), spelling * CHARACTER_WEIGHT)
    matrix = side_by_side([_normalised(of_words.matrix), characters])
    return Bag(matrix, pa.concat_arrays([of_words.terms, of_chunks.terms]))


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


def _chunks(texts: Sequence[str]) -> Tokens:
    """What spaces set apart."""
    return Tokens.split(pa.array([text[:MOST_CHARACTERS] for text in texts], pa.string()))


def _words(chunks: Tokens) -> Tokens:
    """Where a script has no spaces, each letter counts as one."""
    is_ascii = pc.all(pc.string_is_ascii(chunks.distinct)).as_py()
    pattern = _ASCII_PUNCTUATION if is_ascii else _WORD_BY_ITSELF
    parts = Tokens.split(pc.replace_substring_regex(chunks.distinct, pattern, r" \1 "))
    found = pa.ListArray.from_arrays(parts.offsets, parts.codes).take(chunks.codes)
    offsets = found.offsets.to_numpy()[chunks.offsets]
    return Tokens(offsets, found.flatten().to_numpy(), parts.distinct)


def _word_ngrams(words: Tokens) -> Bag:
    """Words and their pairs. Each distinct pair is spelt out once."""
    has_next = np.ones(len(words.codes) + 1, bool)
    has_next[words.offsets - 1] = False
    first, width = np.flatnonzero(has_next), np.int64(max(1, len(words.distinct)))
    codes, distinct = pd.factorize(words.codes[first] * width + words.codes[first + 1])
    halves = (words.distinct.take(half) for half in np.divmod(distinct, width))
    spelt = pc.binary_join_element_wise(*halves, " ")
    pairs = Tokens(np.searchsorted(first, words.offsets), codes.astype(np.int32), spelt)
    matrix = side_by_side([words.presence(), pairs.presence()])
    return Bag(matrix, pa.concat_arrays([words.distinct, spelt]))


def _character_ngrams(chunks: pa.Array) -> Bag:
    """Of each chunk, with a space on either side."""
    padded = pc.binary_join_element_wise(" ", chunks, " ", "")
    lengths, characters = pc.utf8_length(padded).to_numpy(), _characters(padded)
    to_come = lengths.cumsum().repeat(lengths) - np.arange(len(characters))
    found = []
    for size in CHARACTER_NGRAMS:
        starts = np.flatnonzero(to_come >= size)
        letters = (characters.take(starts + at) for at in range(size))
        offsets = np.append(0, np.maximum(lengths - size + 1, 0).cumsum())
        found.append(Tokens.of(offsets, pc.binary_join_element_wise(CHARACTER_MARK, *letters, "")))
    matrix = side_by_side([tokens.presence() for tokens in found])
    return Bag(matrix, pa.concat_arrays([tokens.distinct for tokens in found]))


def _characters(texts: pa.Array) -> pa.Array:
    """Those of all the texts, end to end."""
    data = "".join(texts.to_pylist()).encode()
    is_first_byte = np.frombuffer(data + b" ", np.uint8) & 0xC0 != 0x80
    offsets = np.flatnonzero(is_first_byte).astype(np.int32)
    return pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))


def _normalised(presence: csr_array, sizes: np.ndarray | None = None) -> csr_array:
    """Each row ÷ the root of its number of terms. A column stands for `sizes` of them, or one.

    Terms that a model does not store count in that number, so it needs no vocabulary.
    """
    entries = np.diff(presence.indptr)
    terms = entries if sizes is None else presence @ sizes
    values = np.repeat(terms.clip(min=1) ** -0.5, entries)
    return csr_array((values, presence.indices, presence.indptr), presence.shape)
