"""The sizes that tabfit accepts. docs/limits.md states them."""

from tabfit.errors import TabfitError

MAX_ROWS = 200_000_000
MAX_COLUMNS = 10_000
MAX_CELL_CHARACTERS = 1_000_000
MAX_SPARSE_CELLS = 100_000_000
BATCH_CELLS = 2_000_000


def batch_rows(columns: int) -> int:
    return max(1, BATCH_CELLS // max(1, columns))


def check_limit(what: str, found: int, limit: int, where: str) -> None:
    if found > limit:
        raise TabfitError(f"{where} has more than {limit:,} {what}, which is tabfit's limit.")
