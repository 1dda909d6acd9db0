"""Digests of the data and of each stage's source, so that DVC sees what it cannot name."""

import hashlib
import json
from functools import cache
from pathlib import Path

from tabfit.errors import TabfitError
from tabfit.settings.project import PACKAGE

# In pipeline order. Each stage also depends on the source of those before it.
STAGE_SOURCES = {
    "prepare": [
        "reading",
        "table",
        "splitters",
        "prepared.py",
        "records.py",
        "sampling.py",
        "stages.py",
    ],
    "featurize": ["features"],
    "train": [
        *("metrics.py", "objectives", "models", "networks", "predictor", "training", "tracking"),
        *(f"evaluation/{name}.py" for name in ("baselines", "metrics", "outcome")),
        *(f"workflow/{name}.py" for name in ("inputs", "recording", "training", "trials")),
    ],
    "evaluate": ["evaluation", "workflow/reporting.py"],
}


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    if not path.is_file():
        raise TabfitError(f"There is no file {str(path)!r}. Check data.path.")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def source_files(path: Path) -> list[Path]:
    found = [path] if path.is_file() else sorted(path.rglob("*"))
    return [file for file in found if file.suffix in (".py", ".html", ".css")]


@cache
def source_digests() -> dict[str, str]:
    running, digests = hashlib.sha256(), {}
    for stage, parts in STAGE_SOURCES.items():
        for part in parts:
            for file in source_files(PACKAGE / part):
                running.update(file.read_bytes().replace(b"\r\n", b"\n"))
        digests[stage] = running.hexdigest()[:16]
    return digests
