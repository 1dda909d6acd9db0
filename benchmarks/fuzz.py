"""Fuzz the number and date parsers: python benchmarks/fuzz.py [SECONDS]

Valid spellings must give their value; damaged ones, a value or a named error, never a crash.
"""

import random
import sys
import time
from collections import Counter
from contextlib import suppress
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
from common import save

from tabfit.reading.dates import looks_like_date, parse_dates
from tabfit.reading.durations import parse_clock, parse_duration
from tabfit.reading.numbers import DECIMAL_PROOFS, parse_number, plain_numbers
from tabfit.reading.text import CellError, category_key

PIECES = [
    *"0123456789.,-+:/ eETZ$%()'\n\t\0",
    *"€−٣²½９年\u00a0",
    "999",
    "1e999",
    "Jan",
    "pm",
    "inf",
    "Q3",
    "W02",
    " days ",
]
DAYS = [
    "%Y-%m-%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%y",
    "%d %b %Y",
    "%B %d, %Y",
    "%Y%m%d",
    "%Y/%m/%d",
    "%G-W%V-%u",
]
CLOCKS = [
    "T%H:%M:%S",
    " %H:%M:%S.%f",
    " %I:%M:%S %p",
    "T%H%M%SZ",
    " %H:%M:%S -0330",
    " %H:%M:%S UTC",
]


def damaged(text: str) -> str:
    for _ in range(random.randint(1, 3)):
        at = random.randint(0, len(text))
        text = text[:at] + random.choice(["", *PIECES]) + text[at + random.randint(0, 2) :]
    return text


def check_number(text: str, mark: str, value: float | None) -> None:
    careful, fast = parse_number(text, mark), plain_numbers(pa.array([text]), mark)
    category_key(text)
    if value is not None:
        assert careful is not None and careful.value == value, "wrong value"
        assert not DECIMAL_PROOFS[".,".replace(mark, "")].search(text), "proves the other mark"
    # The careful parser refuses exponents of five digits, where the fast one gives 0 or infinity.
    if fast is not None and np.isfinite(fast[0]) and (careful or fast[0]):
        assert careful and fast[0] == careful.value, "the parsers disagree"


def check_date(text: str, day_first: bool, when: datetime | None) -> None:
    looks_like_date(text), parse_clock(text), parse_duration(text)
    with suppress(*() if when else (CellError,)):
        (seconds,) = parse_dates(pa.array([text]), lambda: day_first, ())
        assert when is None or seconds == np.datetime64(when, "s").astype(int), "wrong time"
        assert not np.isinf(seconds), "infinite"


def main() -> None:
    random.seed(0)
    seconds = float(sys.argv[1]) if sys.argv[1:] else 600
    deadline, count, failures = time.monotonic() + seconds, 0, Counter()
    while time.monotonic() < deadline:
        value = round(
            random.uniform(-1, 1) * 10 ** random.randint(0, 9), digits := random.randint(0, 5)
        )
        group, mark = random.choice(
            [("", "."), (",", "."), (".", ","), (" ", ","), ("'", "."), ("", ",")]
        )
        number = f"{value:,.{digits}f}".translate({ord(","): group, ord("."): mark})
        number = random.choice(["{}", "${}", "{} €", "{}%", "{} kg", " {} "]).format(number)
        when = datetime(1970, 1, 1) + timedelta(seconds=random.randrange(2_500_000_000))
        stamp = when.strftime((form := random.choice(DAYS)) + random.choice(CLOCKS))
        for check, *case in (
            (check_number, number, mark, value),
            (check_number, damaged(number), mark, None),
            (check_date, stamp, form.startswith("%d"), when),
            (check_date, damaged(stamp), form.startswith("%d"), None),
        ):
            count += 1
            try:
                check(*case)
            except Exception as error:
                failures[kind := f"{check.__name__} {type(error).__name__} {str(error)[:18]}"] += 1
                if failures[kind] <= 3:
                    print(kind, case, flush=True)
    save("fuzz", {"seconds": seconds, "cases": count, "failed": failures.total()})
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
