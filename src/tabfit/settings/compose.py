"""One resolved configuration from conf/ < the experiment < params.yaml < the command line."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy, deepcopy
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tabfit.errors import TabfitError, counted, suggestion
from tabfit.settings.conf import Conf, Tree
from tabfit.settings.overrides import Removal, parse_assignment
from tabfit.settings.params import read_params
from tabfit.settings.project import PARAMS
from tabfit.settings.schema import BY_COLUMN, Settings, flatten, key_path, validated

Values = dict[str, Any]

# They hold names of files and columns, and a name may look like an interpolation.
NAME_KEYS = ("data.", "split.column", "features.lag", "features.known_ahead")
OBJECT_LISTS = ("callbacks", "logger")


class Composer:
    """Lays params.yaml and overrides over conf/, then resolves and validates the result."""

    def __init__(self, folder: Path | None) -> None:
        """`folder` is a project. Without one, the shipped defaults are all there is."""
        self.conf = Conf(folder)
        self.params = read_params(folder / PARAMS) if folder else {}
        self._resolver_cache = OmegaConf.create()  # So that all trials see one ${now:...}.

    def without_params(self) -> "Composer":
        """It keeps those of `tracking`, which change no model."""
        bare = copy(self)
        bare.params = {key: v for key, v in self.params.items() if key.startswith("tracking.")}
        return bare

    def compose(self, arguments: Iterable[str] = ()) -> Settings:
        """From command-line arguments, such as `model.lr=0.01`."""
        return self.resolve(assigned(arguments))

    def resolve(self, given: Mapping[str, Any]) -> Settings:
        """From values by dotted key."""
        given, params = dict(flatten(given)), dict(self.params)
        experiment = given.pop("experiment", params.pop("experiment", None))
        experiment = None if isinstance(experiment, Removal) else experiment
        tree = self.conf.tree(experiment=experiment)
        if experiment:
            self._check_agreement(experiment, tree, params.keys() - given.keys())

        self._choose_model(tree, params.pop("model.name", None))
        for key, value in params.items():
            if value is not None or _is_new_argument(tree, key):
                _assign(tree, key, value, f" in {PARAMS}")
        self._choose_model(tree, given.pop("model.name", None))
        for key, value in given.items():
            _assign(tree, key, value)

        tree = self.conf.completed(tree) | {"experiment": experiment}
        self._interpolate(tree)
        if tree["split"].get("by") == "auto":
            tree["split"]["by"] = tree["model"].get("splitter", "auto")
        for name in tree["trainer"].keys() & OBJECT_LISTS:
            tree["trainer"][name] = _object_list(tree["trainer"][name], f"trainer.{name}")
        return validated(Settings, tree)

    def _choose_model(self, tree: Tree, name: str | Removal | None) -> None:
        """Values written beside a model's name apply to that model only."""
        if name not in (None, tree["model"]["name"]):
            tree["model"] = self.conf.tree(model=None if isinstance(name, Removal) else name)[
                "model"
            ]

    def _check_agreement(self, experiment: str, tree: Tree, keys: set[str]) -> None:
        for key, wanted in flatten(tree["data"], "data."):
            if key not in keys or wanted == self.params[key]:
                continue
            if wanted != self.conf.tree()["data"].get(key.removeprefix("data.")):
                raise TabfitError(
                    f"Experiment {experiment!r} sets {key} to {wanted!r}, but {PARAMS} has "
                    f"{self.params[key]!r}. Set it to null in one of them."
                )

    def _interpolate(self, tree: Tree) -> None:
        pending = {key: value for key, value in flatten(tree) if "${" in str(value)}
        if not pending:
            return
        for key in pending:  # OmegaConf refuses a whole tree for one malformed value.
            _set(tree, key, None)
        config = OmegaConf.create(tree, flags={"allow_objects": True})
        OmegaConf.copy_cache(self._resolver_cache, config)
        for key, value in list(pending.items()):
            _set(tree, key, value)
            with _interpolating(key, value):
                del pending[key]
                OmegaConf.update(config, key, value, merge=False)
                pending[key] = value
        with self.conf.session():
            HydraConfig.instance().set_config(self.conf.compose())
            for key, value in pending.items():
                with _interpolating(key, value):
                    found = OmegaConf.select(config, key)
                    is_node = OmegaConf.is_config(found)
                    _set(
                        tree, key, OmegaConf.to_container(found, resolve=True) if is_node else found
                    )
        OmegaConf.copy_cache(config, self._resolver_cache)


def assigned(arguments: Iterable[str]) -> Values:
    """The values that `key=value` and `~key` arguments give, by dotted key."""
    values = {}
    for key, value in map(parse_assignment, arguments):
        values["model.name" if key == "model" and not isinstance(value, dict) else key] = value
    return values


@contextmanager
def _interpolating(key: str, value: Any) -> Iterator[None]:
    try:
        yield
    except OmegaConfBaseException as error:
        if not key.startswith(NAME_KEYS):
            reason = str(error).partition("\n")[0]
            raise TabfitError(f"Cannot resolve {key}={value}: {reason}") from None


def _assign(tree: Tree, key: str, value: Any, source: str = "") -> None:
    path = key_path(key)
    *parents, found = _nodes(tree, path)
    exists, is_removal = len(parents) == len(path), isinstance(value, Removal)
    if not exists and (is_removal or not _is_open(tree, key)):
        owner = f" for model {tree['model']['name']!r}" if path[0] == "model" else ""
        advice = suggestion(key, dict(flatten(tree)))
        raise TabfitError(f"There is no setting {key!r}{owner}{source}. {advice}")
    if len(path) == 1 and isinstance(found, dict) and not is_removal:
        raise TabfitError(f"{key}{source} is a section, and takes no value of its own.")
    if not is_removal:
        _set(tree, key, deepcopy(value) if isinstance(value, list | dict) else value)
    elif value.expected not in (None, found):
        raise TabfitError(f"Cannot remove {key}: it is {found!r}, not {value.expected!r}.")
    else:
        del parents[-1][_index(parents[-1], path[-1])]


def _is_open(tree: Tree, key: str) -> bool:
    """Whether the key may be new: a column's name, or an argument that a class checks itself."""
    return key.startswith(("trainer.", *(f"{name}." for name in BY_COLUMN))) or _is_argument(
        tree, key
    )


def _is_argument(tree: Tree, key: str) -> bool:
    """Whether the key is below a `_target_` within a section, as `model.network.width` is."""
    inner = _nodes(tree, key_path(key)[:-1])[2:]
    return any(isinstance(node, dict) and "_target_" in node for node in inner)


def _is_new_argument(tree: Tree, key: str) -> bool:
    """With nothing to inherit, a class's argument that is null in params.yaml is None."""
    path = key_path(key)
    return _is_argument(tree, key) and len(_nodes(tree, path)) <= len(path)


def _nodes(tree: Tree, path: list[str]) -> list[Any]:
    """The tree, then each node on the path as far as it exists."""
    nodes: list[Any] = [tree]
    for name in path:
        if (index := _index(nodes[-1], name)) is None:
            break
        nodes.append(nodes[-1][index])
    return nodes


def _index(node: Any, name: str) -> Any:
    if isinstance(node, list):
        return int(name) if name.isdecimal() and int(name) < len(node) else None
    return name if isinstance(node, dict) and name in node else None


def _set(tree: Tree, key: str, value: Any) -> None:
    path = key_path(key)
    nodes = _nodes(tree, path)[: len(path)]
    depth = len(nodes) - 1
    for name in reversed(path[depth + 1 :]):
        value = {name: value}
    node, name = nodes[-1], path[depth]
    if isinstance(node, dict):
        node[name] = value
    elif (index := _index(node, name)) is not None:
        node[index] = value
    elif isinstance(node, list) and name.isdecimal() and not key.startswith(BY_COLUMN):
        raise TabfitError(f"There is no {key}: the list has {counted(len(node), 'item')}.")
    else:  # A mapping takes the place of a null or a list.
        nodes[-2][_index(nodes[-2], path[depth - 1])] = {name: value}


def _object_list(value: Any, key: str) -> list[Any]:
    """From a list of mappings with a `_target_`, a mapping of names to them, or a single one."""
    if isinstance(value, dict) and "_target_" not in value:
        value = list(value.values())
    objects = [item for item in (value if isinstance(value, list | tuple) else [value]) if item]
    for item in objects:
        if not isinstance(item, dict) or not item.get("_target_"):
            raise TabfitError(
                f"{key} cannot hold {item!r}. Each item needs a _target_, as in "
                f"{key}=[{{_target_:my_file.MyClass}}]."
            )
    return objects
