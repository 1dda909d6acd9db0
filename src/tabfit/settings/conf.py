"""The files of conf/, a project's over the package's, as Hydra composes them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy, deepcopy
from functools import cached_property
from pathlib import Path
from threading import RLock
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from tabfit.errors import TabfitError, suggestion
from tabfit.settings.overrides import escaped
from tabfit.settings.project import SHIPPED, source_folders
from tabfit.settings.schema import flatten

Tree = dict[str, Any]

PRIMARY = "tabfit"
HYDRA_RESOLVERS = ("now", "hydra", "python_version")
_LOCK = RLock()


class Conf:
    """Composes each choice of groups once, which saves a sweep a tenth of a second a trial."""

    def __init__(self, project: Path | None) -> None:
        roots = [*(source_folders(project) if project else []), SHIPPED]
        self.folders = [(root / "conf").resolve() for root in roots if (root / "conf").is_dir()]
        self._composed: dict[tuple[str, ...], DictConfig] = {}
        self._trees: dict[tuple[str, ...], Tree] = {}
        self._files: dict[Path, Tree] = {}

    def tree(self, **choices: str | None) -> Tree:
        """The settings for these options of the groups, with interpolations still in them."""
        chosen = {group: option for group, option in choices.items() if option is not None}
        overrides = tuple(f"{group}={option}" for group, option in chosen.items())
        if overrides not in self._trees:
            for group, option in chosen.items():
                if option not in (options := self._options(group)):
                    raise TabfitError(
                        f"There is no {group} {option!r}. {suggestion(str(option), options)}"
                    )
            tree: Any = OmegaConf.to_container(self.compose(overrides))
            name = tree.pop("hydra")["runtime"]["choices"]["model"]
            tree["model"] = {**tree.get("model", {}), "name": name}
            self._trees[overrides] = self.completed(tree)
        return deepcopy(self._trees[overrides])

    def completed(self, tree: Tree) -> Tree:
        """Whatever `tree` lacks comes from the shipped config.yaml and model/<kind>.yaml."""
        return _merged(self.shipped(tree.get("model", {}).get("kind")), tree)

    def shipped(self, kind: str | None) -> Tree:
        folder = SHIPPED / "conf"
        model = self._read(folder / "model" / f"{kind}.yaml")
        tree = _merged(self._read(folder / "config.yaml"), {"model": model})
        return {key: value for key, value in tree.items() if key not in ("defaults", "hydra")}

    def search_space(self, kind: str) -> dict[str, str]:
        """Sweep expressions by key, from conf/search/."""
        return dict(flatten(self._first(f"search/{kind}.yaml")))

    def compose(self, overrides: Sequence[str] = ()) -> DictConfig:
        """Hydra's result, with its `hydra` section."""
        if (key := tuple(overrides)) not in self._composed:
            with _reading_conf(), self.session():
                self._composed[key] = hydra.compose(PRIMARY, list(key), return_hydra_config=True)
        return self._composed[key]

    @contextmanager
    def session(self) -> Iterator[None]:
        """Hydra, initialised for these folders."""
        with _LOCK, _callers_resolvers_kept(), _callers_hydra_set_aside():
            ConfigStore.instance().store(PRIMARY, self._primary)
            hydra.initialize_config_dir(str(self.folders[0]), "tabfit", version_base="1.3")
            yield

    @cached_property
    def _primary(self) -> Tree:
        """The project's config.yaml, with the groups and Hydra settings that it leaves out."""
        shipped, written = self._read(SHIPPED / "conf" / "config.yaml"), self._first("config.yaml")
        listed = {_group_of(entry): entry for entry in written.get("defaults", [])}
        lacking = [entry for entry in shipped["defaults"] if _group_of(entry) not in listed]
        # Hydra wants overrides last, and an experiment must follow what it changes.
        defaults = sorted(
            [*lacking, *listed.values()],
            key=lambda entry: ("override " in _group_of(entry), _group_of(entry) == "experiment"),
        )
        section = _merged(shipped["hydra"], written.get("hydra", {}))
        further = [escaped(f"file://{folder}") for folder in self.folders[1:]]
        section["searchpath"] = [*section.get("searchpath", []), *further]
        return written | {"defaults": defaults, "hydra": section}

    def _options(self, group: str) -> list[str]:
        with _reading_conf(), self.session():
            loader = GlobalHydra.instance().config_loader()
            return loader.get_group_options(group, config_name=PRIMARY)

    def _first(self, name: str) -> Tree:
        paths = (folder / name for folder in self.folders)
        return next((self._read(path) for path in paths if path.is_file()), {})

    def _read(self, path: Path) -> Tree:
        if path not in self._files:
            with _reading_conf():
                tree: Any = OmegaConf.to_container(OmegaConf.load(path)) if path.is_file() else {}
            if not isinstance(tree, dict):
                raise TabfitError(f"{path} must hold `key: value` lines.")
            self._files[path] = tree
        return self._files[path]


def _group_of(entry: str | Mapping[str, Any]) -> str:
    return entry if isinstance(entry, str) else next(iter(entry))


def _merged(lower: Tree, upper: Tree) -> Tree:
    """A new tree. Mappings merge, and any other value of `upper` replaces that of `lower`."""
    tree = {
        key: _merged(value, {}) if isinstance(value, dict) else value
        for key, value in lower.items()
    }
    for key, value in upper.items():
        both = isinstance(value, dict) and isinstance(tree.get(key), dict)
        tree[key] = _merged(tree[key], value) if both else value
    return tree


@contextmanager
def _reading_conf() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise TabfitError(f"Cannot read conf/: {hydra_reason(error)}") from None


def hydra_reason(error: Exception) -> str:
    """Hydra's message on one line, without its list of folders."""
    reason = str(error) or str(error.__cause__)
    return " ".join(reason.partition("Config search path")[0].split())


@contextmanager
def _callers_hydra_set_aside() -> Iterator[None]:
    """Hydra's state is global, and the caller may be a Hydra program itself."""
    Plugins.instance()  # They register their configs, which must outlast this block.
    store, job, current = ConfigStore.instance(), JobRuntime(), HydraConfig.instance()
    instance, base = GlobalHydra.instance(), VersionBase.instance()
    schemas, name, config = store.repo, job.get("name"), current.cfg
    # Hydra would merge in the caller's schemas for groups such as `model`.
    store.repo = {key: node for key, node in schemas.items() if key.startswith(("hydra", "_"))}
    VersionBase.set_instance(copy(base))
    GlobalHydra.set_instance(copy(instance))
    GlobalHydra.instance().clear()
    try:
        yield
    finally:
        GlobalHydra.set_instance(instance)
        VersionBase.set_instance(base)
        store.repo, current.cfg = schemas, config
        job.set("name", name)


@contextmanager
def _callers_resolvers_kept() -> Iterator[None]:
    """Hydra registers its resolvers over any of the same names."""
    absent = [name for name in HYDRA_RESOLVERS if not OmegaConf.has_resolver(name)]
    is_nested = f"{PRIMARY}.yaml" in ConfigStore.instance().repo
    # The one public way to read resolvers copies all of Hydra, so it is taken only if needed.
    state = None if is_nested or len(absent) == len(HYDRA_RESOLVERS) else Singleton.get_state()
    try:
        yield
    finally:
        if state:
            originals = {kind: kind.instance() for kind in (*state["instances"], Plugins)}
            Singleton.set_state(state | {"instances": originals})
        for name in absent:
            OmegaConf.clear_resolver(name)
