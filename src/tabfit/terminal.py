"""What commands show in a terminal."""

import os
import re
import sys
import unicodedata
from collections.abc import Sequence
from typing import Any

# In a URI's user part (digits before a slash are a port), or among its options. As a Path, a
# URI has lost a slash.
PASSWORD = re.compile(
    r"""(://?[^\s:/"]*:)(?!\d+/)[^\s"]*(?=@)|([?&;](?:password|passwd|pwd|token)=)[^\s&;"'\\]+""",
    re.IGNORECASE,
)


def store_password() -> str:
    """The one in MLFLOW_TRACKING_URI, if any."""
    match = re.match(r"(?:[\w+]+://)?[^:]*:(.+)@", os.environ.get("MLFLOW_TRACKING_URI", ""))
    return match[1] if match else ""


def without_passwords(text: str) -> str:
    """With `***` for the password of any URI."""
    if password := store_password():  # Being known, it is found even in a malformed URI.
        text = text.replace(f":{password}@", ":***@")
    return PASSWORD.sub(r"\1\2***", text)


def printable(text: str) -> str:
    """Without passwords, or characters that would move the cursor or change the colours."""
    text = without_passwords(text)
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def say(*lines: str) -> None:
    try:
        for line in lines:
            print(printable(line), flush=True)
    except BrokenPipeError:
        discard_output()


def discard_output() -> None:
    """The reader, such as `head`, has had enough. That is no reason to fail or to stop working."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def note(*lines: str) -> None:
    """To stderr, which keeps stdout for results."""
    for line in lines:
        print(printable(line), file=sys.stderr, flush=True)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    padded = (
        [cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        for row in rows
    )
    return "\n".join("  ".join(row).rstrip() for row in padded)


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def progress_bar(label: str, total: float = 1) -> Any:
    """Appears only if the work turns out to be long; outside a terminal, it rarely redraws."""
    from tqdm import tqdm

    is_terminal = sys.stderr.isatty()
    return tqdm(
        desc=label,
        total=total + 1e-9,
        delay=2 if is_terminal else 10,
        mininterval=0.2 if is_terminal else 10,
        leave=False,
        bar_format="{desc} {percentage:3.0f}% |{bar}| {elapsed}, {remaining} left",
    )
