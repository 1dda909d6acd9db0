"""The sizes that tabfit accepts. docs/limits.md states them."""

import io
from typing import IO, Any

from tabfit.errors import TabfitError

MAX_ROWS = 200_000_000
MAX_COLUMNS = 10_000
MAX_CELL_CHARACTERS = 1_000_000
MAX_LINE_CHARACTERS = 16_000_000
MAX_BLANK_LINES = 1_100_000  # A spreadsheet may export all of its 1,048,576 rows.
MAX_JSON_CHARACTERS = 100_000_000
MAX_SPARSE_CELLS = 100_000_000
BATCH_CELLS, BATCH_BYTES = 2_000_000, 1 << 26
# Real tables shrink 3 to 50 times; one byte repeated, 230 times or more.
MAX_PACKING = 200


def batch_rows(columns: int) -> int:
    return max(1, BATCH_CELLS // max(1, columns))


def check_limit(what: str, found: int, limit: int, where: str) -> None:
    if found > limit:
        raise TabfitError(f"{where} has more than {limit:,} {what}, which is tabfit's limit.")


def most_unpacked(packed: int) -> int:
    return BATCH_BYTES + MAX_PACKING * packed


def check_unpacked(unpacked: int, packed: int, where: str) -> None:
    if unpacked > most_unpacked(packed):
        raise TabfitError(
            f"{where} unpacks to more than {MAX_PACKING} times its size, which is tabfit's limit. "
            "If it is a real table, save it as plain CSV."
        )


class Unpacking(io.RawIOBase):
    """A decompressed stream that stops as soon as it has outgrown the file behind it."""

    def __init__(self, stream: IO[bytes], file: IO[bytes], name: str) -> None:
        self._stream, self._file, self._name, self._count = stream, file, name, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(len(buffer))
        buffer[: len(data)] = data
        self._count += len(data)
        check_unpacked(self._count, self._file.tell(), self._name)
        return len(data)

    def close(self) -> None:
        self._stream.close()
        self._file.close()
        super().close()
