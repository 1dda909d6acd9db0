"""One resolved configuration from conf/ < the experiment < params.yaml < the command line."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy, deepcopy
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from tabfit.errors import TabfitError, suggestion
from tabfit.settings.overrides import parse_assignment
from tabfit.settings.params import read_params
from tabfit.settings.project import PARAMS, SHIPPED
from tabfit.settings.schema import BY_COLUMN, Settings, flatten, validated

Values = dict[str, Any]


class Composer:
    """Hydra composes each choice of groups once; a sweep's other values are laid over that."""

    def __init__(self, folder: Path | None) -> None:
        """`folder` is a project. Without one, the shipped defaults are all there is."""
        search_path = create_config_search_path(None)
        for root in (SHIPPED, folder):
            if root and (root / "conf").is_dir():
                search_path.prepend("tabfit", f"file://{root / 'conf'}")
        self.loader = ConfigLoaderImpl(search_path)
        self.params = read_params(folder / PARAMS) if folder else {}
        self._composed: dict[tuple[str, ...], Values] = {}

    def without_params(self) -> "Composer":
        bare = copy(self)
        bare.params = {}
        return bare

    def compose(self, arguments: Iterable[str] = ()) -> Settings:
        return self.resolve(assigned(arguments))

    def resolve(self, given: Mapping[str, Any]) -> Settings:
        given, params = dict(given), dict(self.params)
        experiment = given.pop("experiment", params.pop("experiment", None))
        values = self.groups(experiment=experiment)
        self._check_agreement(experiment, values, params.keys() - given.keys())
        for layer, source in ((params, f" in {PARAMS}"), (given, "")):
            # Values written beside a model's name apply to that model only.
            if (name := layer.get("model.name", values["model.name"])) != values["model.name"]:
                values = {k: v for k, v in values.items() if not k.startswith("model.")}
                values |= {k: v for k, v in self.groups(model=name).items() if k not in values}
            for key, value in layer.items():
                _assign(values, key, value, source)
        return validated(Settings, _nested(values | {"experiment": experiment}))

    def groups(self, **choices: str | None) -> Values:
        """What conf/ gives for these options of its groups, by dotted key."""
        chosen = {group: option for group, option in choices.items() if option is not None}
        overrides = tuple(f"{group}={option}" for group, option in chosen.items())
        if overrides not in self._composed:
            for group, option in chosen.items():
                if option not in (options := self.loader.get_group_options(group)):
                    raise TabfitError(
                        f"There is no {group} {option!r}. {suggestion(str(option), options)}"
                    )
            self._composed[overrides] = self._load(overrides)
        return deepcopy(self._composed[overrides])

    def search_space(self, kind: str) -> dict[str, str]:
        """Sweep expressions by key, from conf/search/."""
        found = self.loader.repository.load_config(f"search/{kind}.yaml")
        assert found is not None
        tree: Any = OmegaConf.to_container(found.config)
        return dict(flatten(tree))

    def _load(self, overrides: tuple[str, ...]) -> Values:
        try:
            with _without_foreign_schemas():
                config = self.loader.load_configuration("config", list(overrides), RunMode.RUN)
            model = config.hydra.runtime.choices.model
            own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
            tree: Any = OmegaConf.to_container(own, resolve=True)
        except (HydraException, OmegaConfBaseException, YAMLError) as error:
            raise TabfitError(f"Cannot read conf/: {' '.join(str(error).split())}") from None
        return dict(flatten(tree)) | {"model.name": model}

    def _check_agreement(self, experiment: str | None, values: Values, keys: set[str]) -> None:
        for key in sorted(keys):
            if experiment and key.startswith("data.") and key in values:
                wanted = values[key]
                if wanted not in (self.params[key], self.groups().get(key)):
                    raise TabfitError(
                        f"Experiment {experiment!r} sets {key} to {wanted!r}, but {PARAMS} has "
                        f"{self.params[key]!r}. Set it to null in one of them."
                    )


@contextmanager
def _without_foreign_schemas() -> Iterator[None]:
    """Hydra would merge in whatever the caller's own program has stored under the name `config`."""
    store = ConfigStore.instance()
    everything = store.repo
    store.repo = {name: own for name, own in everything.items() if name.startswith(("hydra", "_"))}
    try:
        yield
    finally:
        store.repo = everything


def assigned(arguments: Iterable[str]) -> Values:
    """The values that `key=value` arguments give, by dotted key."""
    pairs = [parse_assignment(argument) for argument in arguments]
    return {"model.name" if pair.key == "model" else pair.key: pair.value for pair in pairs}


def _assign(values: Values, key: str, value: Any, source: str) -> None:
    for parent in BY_COLUMN:
        if key.startswith(f"{parent}."):
            known = values[parent] if isinstance(values[parent], dict) else {}
            values[parent] = known | {key.removeprefix(f"{parent}."): value}
            return
    # The Trainer checks its own arguments.
    if key not in values and not key.startswith("trainer."):
        owner = f" for model {values['model.name']!r}" if key.startswith("model.") else ""
        raise TabfitError(f"There is no setting {key!r}{owner}{source}. {suggestion(key, values)}")
    values[key] = value


def _nested(values: Values) -> Values:
    tree: Values = {}
    for key, value in values.items():
        section, dot, name = key.partition(".")
        if dot:
            tree.setdefault(section, {})[name] = value
        else:
            tree[key] = value
    return tree
