"""Categories whose letter case may mean something, as in the genotypes `AA`, `Aa` and `aa`."""

from collections import Counter, defaultdict

import pyarrow as pa

from tabfit.errors import listing
from tabfit.reading.text import TRUTH_VALUES, category_key
from tabfit.table.kinds import JUDGED_TEXTS, Finding

# A rarer spelling is a slip: in cells, and as a share of its category's.
FEWEST_CELLS, LEAST_SHARE = 3, 0.1


def settle_case(finding: Finding) -> str | None:
    """Keep the case where it is all that a short code has. Otherwise a note, if it merges any."""
    column, spellings = finding.column, _usual_spellings(finding.cells)
    merged = [own for key, own in spellings.items() if len(own) > 1 and key not in TRUTH_VALUES]
    if not merged:
        return None
    if len(spellings) == 1 and len(merged[0][0]) <= 2:
        column.keeps_case, column.reason = True, "codes that differ only in letter case"
        return None
    return (
        f"{listing(merged[0])} in {column.name!r} count as one category. If letter case tells "
        "them apart, name the column in data.keep_case."
    )


def _usual_spellings(cells: pa.Array) -> dict[str, list[str]]:
    if cells.type != pa.string():
        return {}
    by_key: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for entry in cells.drop_null().value_counts()[:JUDGED_TEXTS].to_pylist():
        if spelling := category_key(entry["values"], keep_case=True):
            by_key[spelling.casefold()][spelling] += entry["counts"]
    return {key: _frequent(counts) for key, counts in by_key.items()}


def _frequent(counts: Counter[str]) -> list[str]:
    least = max(FEWEST_CELLS, LEAST_SHARE * counts.total())
    return [spelling for spelling, count in counts.items() if count >= least]
