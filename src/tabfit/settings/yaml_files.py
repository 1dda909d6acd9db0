"""The YAML files that DVC reads too, and so as YAML 1.2: a column named `no` stays text."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from tabfit.errors import TabfitError


def editor() -> YAML:
    """Loads and dumps a file with its comments, quotes and layout."""
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 1000
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.add_representer(
        type(None), lambda out, _: out.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    return yaml


def load_mapping(path: Path, yaml: YAML | None = None) -> Any:
    """Empty if there is no such file."""
    try:
        tree = (yaml or YAML(typ="safe", pure=True)).load(path) if path.is_file() else None
    except YAMLError as error:
        raise TabfitError(
            f"{path.name} is not valid YAML: {' '.join(str(error).split())}"
        ) from None
    if not isinstance(tree or {}, dict):
        raise TabfitError(f"{path.name} must hold `key: value` lines.")
    return tree or {}
