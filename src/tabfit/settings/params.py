"""Reading and editing params.yaml, as YAML 1.2 like DVC: a column named `no` stays text."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, CommentedMap, CommentedSeq, YAMLError

from tabfit.errors import TabfitError
from tabfit.files import replacing
from tabfit.settings.schema import flatten, key_path


def read_params(path: Path) -> dict[str, Any]:
    """The values that the file sets, by dotted key. `null` sets no setting, but may an argument."""
    tree = _load(YAML(typ="safe", pure=True), path) if path.is_file() else {}
    return {key: value for key, value in flatten(tree) if value is not None or _is_nested(key)}


def _is_nested(key: str) -> bool:
    """Whether the key is within a setting, as `model.network.width` is."""
    return key.count(".") > 1


def write_params(template: Path, path: Path, values: Mapping[str, Any]) -> None:
    """Write `template` to `path` with these values in it, keeping its comments."""
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 1000
    yaml.representer.add_representer(
        type(None), lambda out, _: out.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    tree = _load(yaml, template)
    for key, value in values.items():
        *parents, name = key_path(key)
        node = tree
        for parent in parents:
            if not isinstance(node.get(parent), dict):
                node[parent] = {}
            node = node[parent]
        node[name] = _inline(value)
    with replacing(path) as draft:
        yaml.dump(tree, draft)


def _inline(value: Any) -> Any:
    if not isinstance(value, list | dict):
        return value
    node = CommentedSeq(value) if isinstance(value, list) else CommentedMap(value)
    node.fa.set_flow_style()
    return node


def _load(yaml: YAML, path: Path) -> Any:
    try:
        tree = yaml.load(path) or {}
    except YAMLError as error:
        raise TabfitError(
            f"{path.name} is not valid YAML: {' '.join(str(error).split())}"
        ) from None
    if not isinstance(tree, dict):
        raise TabfitError(f"{path.name} must hold `key: value` lines.")
    if isinstance(tree.get("model"), str):  # As `dvc exp run -S model=linear` writes it.
        tree["model"] = {"name": tree["model"]}
    return tree
