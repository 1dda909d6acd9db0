"""A project within the user's own git and DVC repository."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from helpers import houses, runs, shell

from tabfit.settings.compose import Composer
from tabfit.settings.params import write_params
from tabfit.settings.project import store_folder
from tabfit.settings.user_stages import quiet_dvc

THEIR_PIPELINE = f"""\
stages:
  # Ours comes first.
  prepare:
    cmd: {sys.executable} -S clean.py ${{cleaning.rows}}
    deps: [raw.csv]
    outs: [processed/clean.csv]
"""
CLEAN = """\
import os, sys
os.makedirs("processed", exist_ok=True)
open("processed/clean.csv", "w").writelines(open("raw.csv").readlines()[: int(sys.argv[1]) + 1])
"""


@pytest.fixture
def repository(tmp_path):
    from dvc.repo import Repo

    shell("git", "init", "-q")
    with quiet_dvc("DVC failed"):
        Repo.init().close()
    houses().to_csv("raw.csv", index=False)
    Path("clean.py").write_text(CLEAN)
    Path("dvc.yaml").write_text(THEIR_PIPELINE)
    Path("params.yaml").write_text("cleaning: {rows: 200}  # Enough.\n")
    return tmp_path


def dependencies(stage):
    return yaml.safe_load(Path("dvc.yaml").read_text())["stages"][stage]["deps"]


def test_init_beside_the_users_stages_and_their_table(repository, cli):
    shell(sys.executable, "clean.py", 200)
    init = ["init", ".", "--data", "processed/clean.csv", "--target", "price"]
    assert "reads the table in processed/clean.csv" in cli(*init).out
    assert Path("dvc.yaml").read_text().startswith(THEIR_PIPELINE)
    assert "# Enough." in Path("params.yaml").read_text()
    assert dependencies("tabfit-config") == ["processed/clean.csv"]
    assert "* -text" not in Path(".gitattributes").read_text().splitlines()
    assert Composer(repository).compose().data.path == "processed/clean.csv"
    cli(*init, fails="already has params.yaml")
    write_params(Path("params.yaml"), Path("params.yaml"), {"sead": 1})
    cli("train", fails="Did you mean 'seed'")


def test_init_refuses_parameters_that_it_would_take_for_its_own(repository, cli):
    Path("params.yaml").write_text("cleaning: {rows: 200}\nmodel: forest\n")
    cli("init", ".", "--data", "raw.csv", "--target", "price", fails="'model' in params.yaml")
    assert Path("dvc.yaml").read_text() == THEIR_PIPELINE


def test_a_project_in_a_subfolder_follows_the_stage_that_writes_its_table(
    repository, cli, monkeypatch
):
    cli("init", "sub/p", "--data", "raw.csv", "--target", "price", "model=linear")
    monkeypatch.chdir("sub/p")
    assert not Path(".git").exists() and not Path(".dvc").exists()
    write_params(
        Path("params.yaml"), Path("params.yaml"), {"data.path": "../../processed/clean.csv"}
    )
    assert "now has tabfit's stages follow" in shell("dvc", "repro", "config")
    assert dependencies("config") == ["data", "../../processed/clean.csv"]
    digests = [json.loads(Path("results/settings.json").read_text())["digests"]["data"]]
    (repository / "params.yaml").write_text("cleaning: {rows: 100}\n")
    shell("dvc", "repro", "config")
    assert json.loads(Path("results/settings.json").read_text())["digests"]["data"] not in digests

    monkeypatch.setenv("DVC_ROOT", str(repository))  # As for any stage.
    cli("train")
    monkeypatch.delenv("DVC_ROOT")
    assert len(runs()) == 1 and not (repository / "mlflow.db").exists()

    copy = repository / ".dvc/tmp/exps/copy"  # As for a queued experiment.
    (copy / ".dvc").mkdir(parents=True)
    shutil.copytree(".", copy / "sub/p")
    monkeypatch.chdir(copy / "sub/p")
    monkeypatch.setenv("DVC_ROOT", str(repository))
    assert store_folder() == repository / "sub/p"


def test_init_in_a_repository_without_dvc_commits_nothing(cli):
    shell("git", "init", "-q")
    houses().to_csv("h.csv", index=False)
    Path(".gitignore").write_text("/ignored/\n")
    for folder in ("p", "ignored/p"):
        assert cli("init", folder, "--data", "h.csv", "--target", "price").out.startswith("Made")
    assert [Path(f, ".git").exists() for f in ("p", "ignored/p")] == [False, True]
    assert Path("p/data/h.csv.dvc").exists() and not shell("git", "rev-list", "--all")
    names = {Composer(Path(f)).compose().tracking.project for f in ("p", "ignored/p")}
    assert len(names) == 2
    init = ["init", "q", "--data", "h.csv", "--target", "price"]
    cli(*init, "tracking.uri=http://ada:s3cret@127.0.0.1:1", fails="holds a password")
