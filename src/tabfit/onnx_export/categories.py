"""Strings as the levels of a category.

ONNX has no Unicode normalisation, and lowers letters beyond ASCII only by a system's locale. So
the graph lowers ASCII and drops stray spaces, and tables of likely spellings do the rest. What
each spelling means is left to tabfit's parser.
"""

import re
import string
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tabfit.reading.rows import Levels
from tabfit.reading.text import fold
from tabfit.tracing.traced import Traced

# No key has spaces at its ends.
UNSEEN = " unseen "
ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
TYPOGRAPHY = (("'", "’"), ("-", "–"), ("ss", "ß"))
CASES = (str, str.lower, str.upper, str.title, str.capitalize)
# What may follow a key in a cell. The parser tells whether it then is the same category.
ENDINGS, NUMBER_ENDINGS = (".", NO_BREAK_SPACE), ("0", ".0", ".00", ",0", ",00")
# More alternatives than this can exceed the memory that RE2 gives a pattern.
PATTERN_TERMS = 1000


@dataclass(frozen=True)
class TracedLevels(Levels):
    """Its keys are those that the model knows, and one that stands for all others."""

    cells: Traced
    keeps_case: bool

    def places(self, known: Mapping[str, int], size: int | None = None) -> np.ndarray:
        places = super().places(known, size)
        if size is None:
            return places
        # ONNX cannot cut a string, so each binary digit of the place is a regular expression.
        numbers = {prefix: at + 1 for prefix, at in sorted(known.items()) if len(prefix) == size}
        found: Any = -1
        for digit in 2 ** np.arange(max(numbers.values(), default=0).bit_length()):
            found = found + digit * self._starts_with([p for p, n in numbers.items() if n & digit])
        return np.where(self.codes == self.keys.index(UNSEEN), found, places)

    def _starts_with(self, prefixes: list[str]) -> Any:
        matches: Any = False
        for start in range(0, len(prefixes), PATTERN_TERMS):
            choices = "|".join(map(re.escape, prefixes[start : start + PATTERN_TERMS]))
            choices = choices.replace("\\ ", " +")
            pattern = f"(?s{'' if self.keeps_case else 'i'}) *(?:{choices}).*"
            matches = matches | self.cells.apply("RegexFullMatch", dtype=bool, pattern=pattern)
        return matches


def trace_levels(
    cells: Traced, known: Iterable[str], keeps_case: bool, parse: Callable[[list[str]], Levels]
) -> TracedLevels:
    """`known` are keys or their spellings, and `parse` reads cells as tabfit does.

    The last of `cells` is the row that `model.py` adds, and is replaced.
    """
    texts = sorted({cell for text in known for cell in _cells(text, keeps_case)})
    most = max(len(_words(text)) for text in texts)
    spellings = {spelt for text in texts for word in _words(text) for spelt in _spellings(word)}
    lowered = {word if keeps_case else word.translate(ASCII_LOWER) for word in spellings}
    folded = {word: fold(word, keeps_case) for word in sorted({"", *lowered})}

    def joined(text: str) -> str:
        """What the graph makes of a cell."""
        words = [fold(word, keeps_case) for word in _words(text)]
        return " ".join(words + [""] * (most + 1 - len(words)))

    # A split is as wide as its longest row, and the added row makes that a constant.
    words = cells.apply("Slice", [0], [-1]).apply("Concat", _text(["x " * most + "x"]), axis=0)
    if not keeps_case:
        words = words.apply("StringNormalizer", case_change_action="LOWER", locale="C")
    words = words.apply("StringSplit", shape=(len(cells), most + 1), outputs=2, maxsplit=most)
    if any(word != plain for word, plain in folded.items()):
        spelt, plain = zip(*folded.items(), strict=True)
        words = words.apply(
            "LabelEncoder", keys_strings=spelt, values_strings=plain, default_string=UNSEEN
        )
    # Along the last axis, as ONNX Runtime's `Gather` copies only the first of a block of strings.
    text = words[:, 0]
    for at in range(1, most + 1):
        text = text.apply("StringConcat", _text(" ")).apply("StringConcat", words[:, at])

    key_of = dict(zip(map(joined, texts), parse(texts).texts(), strict=True))
    code_of = {key: code for code, key in enumerate(dict.fromkeys([UNSEEN, *key_of.values()]))}
    codes: Any = text.apply(
        "LabelEncoder",
        dtype=np.int64,
        keys_strings=list(key_of),
        values_int64s=[code_of[key] for key in key_of.values()],
        default_int64=code_of[UNSEEN],
    )
    return TracedLevels(codes, list(code_of), cells, keeps_case)


def _cells(text: str, keeps_case: bool) -> set[str]:
    """Ways to write a text that differ in more than the spelling of its words."""
    endings = ENDINGS + (NUMBER_ENDINGS if text[-1:].isdigit() and text[0] in "-0123456789" else ())
    cells = {text, text.replace(" ", NO_BREAK_SPACE), *(text + end for end in endings)}
    return cells | _spellings(text) if keeps_case else cells


def _spellings(word: str) -> set[str]:
    forms = {word, *(word.replace(plain, typeset) for plain, typeset in TYPOGRAPHY)}
    cased = (change(f) for f in forms for change in CASES)
    return {word, *(unicodedata.normalize(form, w) for w in cased for form in ("NFC", "NFD"))}


def _words(text: str) -> list[str]:
    """As ONNX Runtime splits it."""
    return [word for word in text.split(" ") if word]


def _text(value: Any) -> np.ndarray:
    return np.array(value, dtype=object)
