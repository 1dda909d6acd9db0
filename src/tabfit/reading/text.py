"""When two pieces of text are the same name or category, and which mean "missing"."""

import re
import unicodedata
from collections.abc import Container, Iterable, Sequence
from decimal import Decimal

import numpy as np
import pyarrow as pa

from tabfit.errors import TabfitError, suggestion

EXCEL_ERRORS = {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#nv"}
# `NA` (North America), `None` and `-` can be real categories; among numbers and dates they are not.
MISSING_CATEGORIES = {"", "?", "n/a", "nan", "null", "<na>", "\\n", "(blank)", *EXCEL_ERRORS}
MISSING_VALUES = MISSING_CATEGORIES | {
    *("na", "n.a.", "none", "nil", "nat", "missing", "unknown", "k.a."),
    *("-", "--", "---", ".", "..", "...", ":"),
}

TRUTH_VALUES = {"true": 1.0, "yes": 1.0, "1": 1.0, "false": 0.0, "no": 0.0, "0": 0.0}

# For Arrow's regular expressions: the scripts that put no spaces between words.
UNSPACED_LETTER = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"

# For no more cells than this, a loop is quicker than starting one of Arrow's kernels.
FEW_CELLS = 8

_PLAIN = str.maketrans("‘’“”–—−‐", "''\"\"----", "\0\u200b\ufeff")
_INVISIBLE = str.maketrans("", "", "\0\ufeff")
_ZEROS_AFTER_POINT = re.compile(r"(-?\d+)[.,]00?|(-?\d+\.\d{3})0")


class CellError(TabfitError):
    """A cell that does not fit its column. The table's source adds where it stands."""

    def __init__(self, value: object, problem: str) -> None:
        super().__init__(problem)
        self.value = value


def tidy(text: str) -> str:
    """A name as it is shown: without stray spaces, and with accents in one form."""
    if not text.isascii() or "\0" in text:
        text = unicodedata.normalize("NFC", text).translate(_INVISIBLE)
    return " ".join(text.split())


def fold(text: str, keep_case: bool = False) -> str:
    """What is left of a text when letter case, spacing and Unicode form do not count."""
    if not text.isascii() or "\0" in text:
        text = unicodedata.normalize("NFKC", text).translate(_PLAIN)
    return " ".join((text if keep_case else text.casefold()).split())


def category_key(text: str, keep_case: bool = False) -> str:
    """One key for all spellings of a category, `4` and `4.0` too. Missing is the empty key."""
    key = fold(text, keep_case)
    if padded := _ZEROS_AFTER_POINT.fullmatch(key):
        return padded[1] or padded[2]
    return "" if key.casefold() in MISSING_CATEGORIES else key.rstrip(".") or key


def name_key(name: str) -> str:
    return fold(name).replace(" ", "").replace("_", "")


def name_words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def find_names(wanted: Iterable[str], names: Sequence[str]) -> dict[str, str]:
    """Each wanted name that is among `names`, with its spelling there."""
    exact, wanted = set(names), list(wanted)
    found = {name: name for name in wanted if name in exact}
    if others := [name for name in wanted if name not in exact]:
        by_key: dict[str, list[str]] = {}
        for name in names:
            by_key.setdefault(name_key(name), []).append(name)
        alike = {name: by_key.get(name_key(name), []) for name in others}
        found |= {name: matches[0] for name, matches in alike.items() if len(matches) == 1}
    return found


def find_name(name: str, names: Sequence[str]) -> str | None:
    return find_names([name], names).get(name)


def require_name(name: str, names: Sequence[str], setting: str) -> str:
    if (found := find_name(name, names)) is None:
        raise TabfitError(f"{setting}: there is no column {name!r}. {suggestion(name, names)}")
    return found


def unused_name(name: str, taken: Container[str], suffix: str = "'") -> str:
    while name in taken:
        name += suffix
    return name


def as_text(value: object) -> str:
    """A Python value as a cell, spelt so that it can be read in only one way."""
    if type(value) is str:
        return value
    if isinstance(value, Decimal) and value.is_finite() and value != int(value):
        value = float(value)
    if isinstance(value, float):
        text = f"{value:.0f}" if value.is_integer() and abs(value) < 1e18 else str(value)
        return text + "0" if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text) else text
    return "" if value is None else str(value)


def distinct(cells: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Each cell's code, and the values that the codes stand for, in the order of their rows."""
    if isinstance(cells, pa.DictionaryArray):
        codes, used = distinct(cells.indices)
        return codes, cells.dictionary.take(used)
    if len(cells) == 1:
        return np.zeros(1, np.int32), cells
    encoded = cells.dictionary_encode(null_encoding="encode")
    return encoded.indices.to_numpy(), encoded.dictionary


def text_bytes(cells: pa.StringArray) -> bytes:
    """The text of all cells, joined."""
    _, offsets, data = cells.buffers()
    if data is None or not len(cells):
        return b""
    ends = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    return data[int(ends[0]) : int(ends[-1])].to_pybytes()  # A slice shares its whole's buffer.


def holds(cells: pa.StringArray, *texts: bytes) -> bool:
    """Whether any cell may hold one of the texts: a scan, far quicker than a kernel."""
    data = text_bytes(cells)
    # Looking for one byte is quickest, and rules most texts out.
    return any(text[-1] in data and text in data for text in texts)
