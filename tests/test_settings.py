import shlex
from dataclasses import make_dataclass
from pathlib import Path

import pytest
from hydra.core.config_store import ConfigStore

from tabfit import TabfitError
from tabfit.settings.compose import Composer
from tabfit.settings.naming import describe
from tabfit.settings.overrides import sweep_expression
from tabfit.settings.params import read_params, write_params
from tabfit.settings.project import SHIPPED


def compose(params, *overrides):
    Path("params.yaml").write_text(params, encoding="utf-8")
    return Composer(Path.cwd()).compose(overrides)


def test_later_layers_win():
    assert compose("experiment: line").model.lr == 0.5
    assert compose("experiment: line\nmodel: {lr: null}").model.lr == 0.5
    assert compose("experiment: line\nmodel: {lr: 0.2}").model.lr == 0.2
    assert compose("experiment: line\nmodel: {lr: 0.2}", "model.lr=1e-3").model.lr == 0.001


def test_a_models_values_stay_with_that_model():
    default = compose("").model
    assert compose("model: {name: linear, lr: 0.7}", "model=mlp").model == default
    assert compose("", "experiment=sine", "model=mlp").model == default
    assert compose("model: linear").model.kind == "linear"


def test_a_projects_conf_comes_before_the_shipped_one():
    Path("conf/model").mkdir(parents=True)
    Path("conf/model/wide.yaml").write_text("defaults: [mlp]\nlayers: [512]\n")
    assert compose("", "model=wide").model.layers == [512]


@pytest.mark.parametrize(
    ("params", "overrides", "message"),
    [
        ("", ["model.lrr=1"], "Did you mean 'model.lr'"),
        ("data: {targt: y}", [], "in params.yaml. Did you mean 'data.target'"),
        ("", ["model=linaer"], "Did you mean 'linear'"),
        ("", ["experiment=sin"], "Did you mean 'sine'"),
        ("", ["model=linear", "model.layers=[8]"], "for model 'linear'"),
        ("", ["model.lr=fast"], "model.lr cannot be 'fast'"),
        ("", ["split.test_size=1.5"], "less than 1"),
        ("", ["model.loss=l3"], "'huber', 'mse'"),
        ("", ["features.lags=[0]"], "mean_7"),
        ("", ["model.lr=1,2"], "Add -m"),
        ("", ["linear"], "key=value"),
        ("experiment: line\ndata: {path: mine.csv}", [], "Set it to null in one"),
        ("data: [", [], "not valid YAML"),
    ],
)
def test_mistakes_get_one_line(params, overrides, message):
    with pytest.raises(TabfitError, match=r"^[^\n]+$") as error:
        compose(params, *overrides)
    assert message in str(error.value)


@pytest.mark.parametrize(
    "name", ["Größe", "Miete [€]", "no", "007", "CO(GT)", "${x}", "a: b #c", "1e3", "a,b"]
)
def test_names_survive(name):
    assert compose("", f"data.target={name}").data.target == name
    write_params(
        SHIPPED / "params.yaml", Path("params.yaml"), {"data.target": name, "data.drop": [name]}
    )
    assert read_params(Path("params.yaml")) == {"data.target": name, "data.drop": [name]}
    assert Composer(Path.cwd()).compose().data.drop == [name]


def test_lists_and_mappings_of_awkward_names():
    data = compose(
        "", "data.path=exports/Q3 (v=2).csv", "data.drop=[Größe,b c]", "data.roles.pm2.5=category"
    ).data
    assert (data.path, data.drop, data.roles) == (
        "exports/Q3 (v=2).csv",
        ["Größe", "b c"],
        {"pm2.5": "category"},
    )
    assert sweep_expression("data.path=Größe.csv,b.csv") == "'Größe.csv','b.csv'"
    assert sweep_expression("data.decimal=,") is None


def test_the_printed_command_gives_the_same_settings():
    settings = compose(
        "data: {target: 'Miete [€]', drop: [a b]}",
        "data.roles={z:category}",
        "features.lags={t:[1,mean_7]}",
        "model.lr=3e-5",
    )
    command = describe(settings, Composer(Path.cwd()))[1]
    assert compose("", *shlex.split(command)[2:]) == settings


def test_the_callers_own_hydra_schema_does_not_interfere(monkeypatch):
    store = ConfigStore.instance()
    monkeypatch.setattr(store, "repo", dict(store.repo))
    store.store("config", make_dataclass("Theirs", [("seed", str, "theirs")]))
    assert compose("").seed == 0
