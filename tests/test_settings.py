import re
import shlex
import sys
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, shell

from tabfit import TabfitError
from tabfit.settings.compose import Composer
from tabfit.settings.digests import stage_digests, user_sources
from tabfit.settings.naming import describe
from tabfit.settings.overrides import sweep_expression
from tabfit.settings.params import read_params, write_params
from tabfit.settings.project import SHIPPED


def compose(params, *overrides):
    Path("params.yaml").write_text(params, encoding="utf-8")
    return Composer(Path.cwd()).compose(overrides)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")


def assert_the_printed_command_repeats(settings):
    command = describe(settings, Composer(Path.cwd()))[1]
    assert compose("", *shlex.split(command)[3:]) == settings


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
        ("", ["model.lr=${model.lrr}"], "Cannot resolve model.lr"),
        ("", ["seed=${split.seed}", "split.seed=${seed}"], "Cannot resolve"),
        ("seed: '${a b'", [], "Cannot resolve seed"),
        ("", ["~model.lrr"], "Did you mean 'model.lr'"),
        ("", ["~seed=4"], "it is 0, not 4"),
        ("", ["split=3"], "is a section"),
        ("", ["trainer.callbacks=[EarlyStopping]"], "needs a _target_"),
        ("trainer: {callbacks: [{_target_: a.B}]}", ["trainer.callbacks.1.x=2"], "has 1 item"),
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
    assert_the_printed_command_repeats(settings)


def test_interpolations_see_every_layer(monkeypatch):
    monkeypatch.setenv("TABLES", "/tables")
    write("conf/model/tied.yaml", "defaults: [mlp]\nweight_decay: ${.lr}\n")
    settings = compose(
        "model: {name: tied}\nsplit: {seed: '${seed}'}",
        *(
            "seed=16",
            "model.lr=0.5",
            "model.layers=[${seed},8]",
            "data.path=${oc.env:TABLES}/t.csv",
        ),
        *("tracking.experiment=${hydra:job.name}-${seed}", "data.target=\\${seed}"),
    )
    assert (settings.model.weight_decay, settings.model.layers) == (0.5, [16, 8])
    assert (settings.split.seed, settings.tracking.experiment) == (16, "tabfit-16")
    assert (settings.data.path, settings.data.target) == ("/tables/t.csv", "${seed}")
    assert_the_printed_command_repeats(settings)
    # The decay equals its default here only because the command says so.
    untied = compose("", "model=tied", "model.lr=0.5", "model.weight_decay=0.02")
    assert_the_printed_command_repeats(untied)


def test_a_removed_key_is_gone_or_back_at_its_default():
    params = """
    experiment: line
    data: {weight: w, roles: {a.b: date, c: number}}
    model: {name: mlp, lr: 0.5}
    trainer: {max_time: '00:00:01:00'}"""
    removed = ["~data.weight=w", "~data.roles.a.b", "~model.lr", "~trainer.max_time", "~experiment"]
    assert compose(params, *removed) == compose("", "data.roles={c:number}")


@pytest.mark.parametrize(
    ("params", "overrides"),
    [
        ("", ["trainer.callbacks=[{_target_:a.B,n:'1',on:[2]}]"]),
        ("", ["+trainer.callbacks.b._target_=a.B", "+trainer.callbacks.b={n:'1',on:[2]}"]),
        ("trainer: {callbacks: {_target_: a.B, n: '1', on: [2]}}", []),
        ("trainer: {callbacks: [{_target_: a.B, n: 0, on: [2]}]}", ["trainer.callbacks.0.n='1'"]),
        (
            "trainer: {callbacks: {b: {_target_: a.B, n: '1', on: [2]}, c: {_target_: a.C}}}",
            ["~trainer.callbacks.c"],
        ),
    ],
)
def test_callbacks_in_each_usual_form(params, overrides):
    settings = compose(params, *overrides)
    assert settings.trainer["callbacks"] == [{"_target_": "a.B", "n": "1", "on": [2]}]
    assert_the_printed_command_repeats(settings)


def test_a_networks_arguments_come_from_every_layer():
    write(
        "conf/model/mine.yaml",
        "defaults: [custom]\nnetwork: {_target_: net.Net, width: 8, gone: 1, kept: 2}",
    )
    settings = compose(
        "model: {name: mine, network: {width: 16, kept: null, bias: null, by_id: {1: a.b}}}",
        *("model.network.block._target_=net.Block", "+model.network.block.size=${..width}"),
        *("model.network.block={options:{},mode:'1'}", "~model.network.gone"),
    )
    block = {"_target_": "net.Block", "size": 16, "options": {}, "mode": "1"}
    arguments = {"width": 16, "kept": 2, "bias": None, "by_id": {1: "a.b"}, "block": block}
    assert settings.model.network == {"_target_": "net.Net", **arguments}
    assert_the_printed_command_repeats(settings)
    with pytest.raises(TabfitError, match="for model 'mlp'"):
        compose("", "model.network.width=3")


@pytest.mark.parametrize(
    "text", ["seed: 3", "defaults: [{model: mlp}, _self_]\nseed: 3", "defaults: [_self_]\nseed: 3"]
)
def test_a_projects_conf_needs_only_what_differs(text):
    expected = compose("", "model=mlp_best", "seed=3"), compose("", "experiment=line", "seed=3")
    write("conf/config.yaml", text)
    write("conf/model/mlp.yaml", "kind: mlp")
    assert (compose("", "model=mlp_best"), compose("", "experiment=line")) == expected


def test_cfg_shows_and_never_trains(project, cli):
    shown = yaml.safe_load(
        cli("train", "--cfg", "job", "--resolve", "split.seed=${seed}", "seed=2").out
    )
    assert (shown["split"]["seed"], shown["data"]["target"]) == (2, "price")
    out = cli("train", "-m", "--cfg", "job", "model.lr=0.1,0.2", "hydra/sweeper=optuna").out
    assert "varies model.lr=0.1,0.2" in out
    assert yaml.safe_load(out)["model"]["lr"] == 0.1
    sweeper = cli("train", "-c", "hydra", "-p", "hydra.sweeper", "hydra/sweeper=optuna").out
    assert yaml.safe_load(sweeper)["n_trials"] == 32
    cli("train", "--cfg", "job", "-p", "modle", fails="Did you mean 'model'")
    assert sorted(path.name for path in project.iterdir()) == ["houses.csv", "params.yaml"]


def test_the_train_digest_follows_the_users_code():
    write("lab/__init__.py", "")
    write("lab/hooks.py", "import json, numpy\nfrom . import limits\nclass Hook: ...")
    write("lab/limits.py", "def late():\n    from shared import STEPS")
    for name in ("shared", "scores", "unused"):
        write(f"{name}.py", "STEPS = 1\n")
    settings = compose("", "trainer.callbacks=[{_target_:lab.hooks.Hook}]", "metric=scores.cost")
    used = ["lab/__init__.py", "lab/hooks.py", "lab/limits.py", "scores.py", "shared.py"]
    assert sorted(user_sources(settings)) == used
    for name in [*used, "unused.py"]:
        before = stage_digests(settings)
        write(name, Path(name).read_text() + "\nSTEPS = 2")
        changed = [key for key, value in stage_digests(settings).items() if value != before[key]]
        assert changed == (["train"] if name in used else [])
    assert stage_digests(compose("", "metric=mae")) != stage_digests(compose(""))


@pytest.mark.parametrize("change", ["split.drop_outliers=false", "split.seed=1"])
def test_a_split_setting_that_moves_no_row_still_reaches_the_model(change):
    before, after = (stage_digests(compose("", "model=forecast", *c)) for c in ((), (change,)))
    assert [stage for stage in before if before[stage] != after[stage]] == ["featurize", "train"]


CALLER = """
from dataclasses import dataclass

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from tabfit.settings.compose import Composer

@dataclass
class Theirs:
    seed: str = "theirs"

store = ConfigStore.instance()
store.store("config", Theirs)
store.store("mlp", Theirs, group="model")

def state():
    theirs = hydra.compose("config", return_hydra_config=True)
    shared = GlobalHydra.instance().hydra, HydraConfig.instance().cfg, hydra.version.getbase()
    names = OmegaConf.create({"at": "${now:%Y}"}).at, theirs.hydra.job.name, theirs.seed
    return names, sorted(store.repo), list(map(id, (ConfigStore.instance(), *shared)))

@hydra.main(config_path=None, config_name="config", version_base="1.2")
def main(config):
    OmegaConf.register_new_resolver("now", lambda _: "their time", replace=True)
    before = state()
    settings = Composer(None).compose(["seed=3", "split.seed=${seed}"])
    assert state() == before
    print(config.seed, settings.split.seed)

main()
"""


def test_a_callers_hydra_program_is_left_as_it_was():
    write("caller.py", CALLER)
    assert shell(sys.executable, "caller.py").split() == ["theirs", "3"]


def test_only_hydras_public_modules_are_imported():
    sources = (ROOT / "src").rglob("*.py")
    assert not [file for file in sources if re.search(r"hydra\._", file.read_text("utf-8"))]
