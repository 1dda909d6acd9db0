"""Reading and editing params.yaml."""

from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, CommentedMap, CommentedSeq

from tabfit.files import replacing
from tabfit.settings.schema import Settings, flatten, key_path
from tabfit.settings.user_stages import user_stages
from tabfit.settings.yaml_files import editor, load_mapping


def read_params(path: Path) -> dict[str, Any]:
    """The values that the file sets, by dotted key. `null` sets no setting, but may an argument."""
    tree = _load(path)
    unknown = [key for key in tree if str(key).partition(".")[0] not in Settings.model_fields]
    if unknown and (stages := user_stages(path.parent)):
        for key in unknown:  # The parameters of the user's stages, unless they look like a slip.
            if str(key) in str(stages) or not get_close_matches(
                str(key), Settings.model_fields, cutoff=0.75
            ):
                del tree[key]
    return {key: value for key, value in flatten(tree) if value is not None or _is_nested(key)}


def _is_nested(key: str) -> bool:
    """Whether the key is within a setting, as `model.network.width` is."""
    return key.count(".") > 1


def write_params(template: Path, path: Path, values: Mapping[str, Any]) -> None:
    """Write `template` to `path` with these values in it, keeping its comments."""
    yaml = editor()
    tree = _load(template, yaml)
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


def _load(path: Path, yaml: YAML | None = None) -> Any:
    tree = load_mapping(path, yaml)
    if isinstance(tree.get("model"), str):  # As `dvc exp run -S model=linear` writes it.
        tree["model"] = {"name": tree["model"]}
    return tree
