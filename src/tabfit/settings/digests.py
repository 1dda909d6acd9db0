"""Digests of the data, of tabfit's source and of the user's, so that DVC sees their changes."""

import ast
import hashlib
import json
import os
import sys
from collections.abc import Iterator, Mapping
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import Any

from tabfit.errors import TabfitError
from tabfit.settings.data_files import files_for_test, training_files
from tabfit.settings.project import PACKAGE, data_file, project_folder, source_folders
from tabfit.settings.schema import DataSettings, Settings

STAGES = ("prepare", "featurize", "train", "evaluate")
# The first stage that a file can affect, by the first pattern that matches. Any other file counts
# for `prepare`, so a new one can cause a needless rerun, but never a stale result.
FIRST_STAGE = {
    None: (
        *("cli/*", "sweeps/*", "promotion/*", "onnx_export/*", "estimator.py"),
        *("*/decay.py", "*/notebook.py", "*/monitoring.py"),
    ),
    "evaluate": (
        *("*/report*", "*/plots.py", "*/canvas.py", "*/diagnostics.py", "*/verdict.py"),
        *("*/segments.py", "*/importance.py", "*/words.py"),
    ),
    "train": (
        *("fitting/*", "layers/*", "models/*", "networks/*", "predictor/*", "training/*"),
        *("forecasting/*", "tracing/*"),
        *("evaluation/*", "tracking/*", "workflow/*"),
    ),
    "featurize": ("features/*", "steps/*", "sparse/*"),
}


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    if not path.is_file():
        raise TabfitError(f"There is no file {str(path)!r}. Check data.path.")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def data_digest(data: DataSettings) -> str:
    """Of the table's files and the test's."""
    files = training_files(data), files_for_test(data)
    if (path := data_file(data.path)).is_file() and not data.test_path:
        return file_digest(path)
    # Their names count too, as those order the rows and may hold a column, like `year=2031`.
    return digest(
        [[(os.path.relpath(f, project_folder()), file_digest(f)) for f in part] for part in files]
    )


def package_sources() -> dict[str, bytes]:
    """tabfit's source files, by their path in the package."""
    files = (file for file in PACKAGE.rglob("*") if file.suffix in (".py", ".html", ".css"))
    return {file.relative_to(PACKAGE).as_posix(): _source(file) for file in sorted(files)}


def stage_digests(settings: Settings) -> dict[str, str]:
    """For each stage, of the code that it and the stages before it run."""
    digests = dict(_package_digests())
    theirs = {
        path: hashlib.sha256(text).hexdigest() for path, text in user_sources(settings).items()
    }
    # These stages read `split` too, and a change of it may leave the table of `prepare` as it was.
    split = settings.split.model_dump()
    digests["featurize"] = digest(digests["featurize"], split)
    # The dvc.yaml of a project made by 0.1.0 does not list `metric`.
    digests["train"] = digest(digests["train"], theirs, settings.metric, split)
    if settings.split.by == "rolling":  # Nor do its parameters of `prepare` hold these.
        planned = settings.features.model_dump(include={"horizon", "season"})
        digests["prepare"] = digest(digests["prepare"], planned)
    if formulas := settings.features.derive:  # They decide which columns `prepare` reads.
        digests["prepare"] = digest(digests["prepare"], list(formulas.items()))
    return digests


@cache
def _package_digests() -> dict[str, str]:
    hashes = {stage: hashlib.sha256() for stage in STAGES}
    for path, text in package_sources().items():
        matching = (s for s, names in FIRST_STAGE.items() if any(fnmatch(path, n) for n in names))
        if first := next(matching, STAGES[0]):
            for stage in STAGES[STAGES.index(first) :]:
                hashes[stage].update(text)
    return {stage: running.hexdigest()[:16] for stage, running in hashes.items()}


def user_sources(settings: Settings) -> dict[str, bytes]:
    """The user's modules that the settings name, and those that these import, by relative path.

    They are read, not imported. Installed packages are left out.
    """
    names = [
        *_targets(settings.model_dump()),
        *([settings.metric] if "." in settings.metric else []),
    ]
    sources: dict[str, bytes] = {}
    roots = None
    while names:
        parts = names.pop().replace(":", ".").split(".")
        if parts[0] == "tabfit" or not all(part.isidentifier() for part in parts):
            continue
        roots = roots or _import_roots()
        for path, file in _module_files(parts, roots):
            if path not in sources:
                sources[path] = _source(file)
                names += _imported_names(sources[path], path)
    return sources


def _targets(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        if isinstance(value.get("_target_"), str):
            yield value["_target_"]
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _targets(item)


def _import_roots() -> list[Path]:
    """The project, and the folders on Python's path that hold no installed or standard packages."""
    folders = (Path(entry) for entry in sys.path if Path(entry).is_dir())
    further = [f for f in folders if not (f / "os.py").exists() and not any(f.glob("*.dist-info"))]
    return [*source_folders(project_folder()), *further]


def _module_files(parts: list[str], roots: list[Path]) -> Iterator[tuple[str, Path]]:
    """The files that importing a dotted name runs: its packages' and its module's."""
    for length in range(1, len(parts) + 1):
        stem = "/".join(parts[:length])
        places = (
            (path, root / path) for root in roots for path in (f"{stem}/__init__.py", f"{stem}.py")
        )
        if found := next((place for place in places if place[1].is_file()), None):
            yield found


def _imported_names(source: bytes, path: str) -> Iterator[str]:
    try:
        nodes = ast.walk(ast.parse(source))
    except (SyntaxError, ValueError):  # Importing the file reports it.
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = path.split("/")[: -node.level] if node.level else []
            module = ".".join([*package, *filter(None, [node.module])])
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _source(file: Path) -> bytes:
    return file.read_bytes().replace(b"\r\n", b"\n")
