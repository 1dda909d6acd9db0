import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from helpers import ROOT, houses, runs, shell

import tabfit
from tabfit.settings.params import write_params

STAGES = ["prepare", "featurize", "train", "evaluate"]


def repro(*options):
    return re.findall(r"Running stage '(?!config)(\w+)'", shell("dvc", "repro", *options))


def edit(path, old, new):
    text = Path(path).read_text(encoding="utf-8")
    assert old in text
    Path(path).write_text(text.replace(old, new, 1), encoding="utf-8")


def documented(page, start):
    lines = (ROOT / page).read_text(encoding="utf-8").splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.startswith(start)]


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A copy of this repository whose own source is the one that runs."""
    for name in ("conf", "data", "src"):
        shutil.copytree(ROOT / name, name)
    Path(".dvc").mkdir()
    for name in (
        "dvc.yaml",
        "params.yaml",
        ".gitignore",
        ".gitattributes",
        ".dvc/config",
        ".dvc/.gitignore",
    ):
        shutil.copyfile(ROOT / name, name)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "src"))
    for command in ("init -q", "add .", "commit -qm start"):
        shell("git", *command.split())


def test_an_edit_reruns_what_it_affects(checkout):
    write_params(Path("params.yaml"), Path("params.yaml"), {"model.name": "linear"})
    assert repro() == STAGES
    assert (
        json.loads(Path("results/metrics.json").read_text())["test_rmse"]
        == runs()[0].data.metrics["test_rmse"]
    )
    assert (
        runs()[0].data.tags["mlflow.source.git.commit"] == shell("git", "rev-parse", "HEAD").strip()
    )
    assert {"loss.png", "columns_over_time.png", "forecast.png"} <= {
        own.name for own in Path("results/plots").iterdir()
    }
    shell("dvc", "plots", "show")

    edit("conf/model/mlp.yaml", "lr: 0.02", "lr: 0.03")
    assert repro() == []
    edit("conf/model/linear.yaml", "weight_decay: null", "weight_decay: 5")
    assert repro() == STAGES[2:]
    edit("src/tabfit/features/scaling.py", "Centring", "Centering")
    assert repro() == STAGES[1:]

    from tabfit.tracking.store import Store

    Store().client.delete_run(runs()[0].info.run_id)
    edit("src/tabfit/evaluation/report.css", "960px", "980px")
    assert repro() == STAGES[3:]


def test_the_documented_experiments(checkout):
    commands = documented("README.md", "dvc exp run") + documented(
        "docs/pipeline.md", "dvc exp run"
    )
    assert any("--queue" in command for command in commands)
    for command in commands:
        shell(*command)
        shell("git", "checkout", "params.yaml")
    trained = [command for command in commands if "--queue" not in command]
    assert len(
        {run.data.tags["dvc.experiment"] for run in runs("attributes.status = 'FINISHED'")}
    ) == len(trained)
    assert len(tabfit.load("latest").predict("data/birth_life.tsv")) == 202


def test_an_edit_to_an_experiments_data_reruns_all(checkout):
    write_params(Path("params.yaml"), Path("params.yaml"), {"experiment": "line"})
    assert repro() == STAGES
    assert {"fit.png", "coefficients.png"} <= {
        file.name for file in Path("results/plots").iterdir()
    }
    edit("data/seattle.csv", "2013", "2012")
    assert repro() == []
    edit("data/line.csv", "x,y\n", "x,y\n0,0.3\n")
    assert repro() == STAGES


def test_an_archive_without_git_runs(checkout):
    shell("git", "archive", "--output", "all.tar", "HEAD")
    shutil.rmtree(".git")
    shutil.unpack_archive("all.tar", "unpacked", filter="data")
    assert "Test RMSE" in shell("dvc", "repro", cwd="unpacked")


def test_the_readmes_project_from_init_to_a_clone(tmp_path, monkeypatch):
    houses().assign(no=range(240)).to_csv("houses.csv", index=False)
    houses(5, seed=1).drop(columns="price").to_csv("new.csv", index=False)
    section = (ROOT / "README.md").read_text(encoding="utf-8").split("## Your own table")[1]
    for line in re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1].splitlines():
        command = shlex.split(line, comments=True)
        if command[0] == "cd":
            monkeypatch.chdir(command[1])
        elif command[1] not in ("ui", "serve"):  # These run until they are stopped.
            shell(*command)
    assert "a row counter" in Path("params.yaml").read_text()
    expected = shell("tabfit", "predict", tmp_path / "new.csv")

    shell("dvc", "remote", "add", "--default", "shelf", tmp_path / "shelf")
    for command in ("dvc push", "git add .", "git commit -qm trained"):
        shell(*command.split())
    assert not [
        name
        for name in shell("git", "ls-files").split()
        if name.endswith(("houses.csv", ".db", ".npy"))
    ]
    shell("git", "clone", "--config", "core.autocrlf=true", ".", tmp_path / "clone")
    monkeypatch.chdir(tmp_path / "clone")
    shell("dvc", "pull")
    assert shell("tabfit", "predict", tmp_path / "new.csv") == expected
    assert repro() == []


def test_the_readmes_python():
    houses().to_csv("houses.csv", index=False)
    code = re.search(
        r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL
    )[1]
    assert shell(sys.executable, "-c", code).strip()


def test_init_refuses_mistakes_and_leaves_nothing(cli):
    houses().assign(kind="flat").to_csv("h.csv", index=False)
    cli("init", "p", "--data", "absent.csv", "--target", "price", fails="no file")
    cli("init", "p", "--data", "h.csv", "--target", "prise", fails="Did you mean 'price'")
    cli("init", "p", "--data", "h.csv", "--target", "kind", fails="must hold numbers")
    assert not Path("p").exists()
    cli("init", "p", "--data", "h.csv", "--target", "price")
    cli("init", "p", "--data", "h.csv", "--target", "area", fails="already has params.yaml")
