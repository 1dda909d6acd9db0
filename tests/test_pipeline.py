import json
import multiprocessing
import os
import re
import shlex
import shutil
import signal
import sys
import tarfile
from pathlib import Path

import pytest
from helpers import QUICK, ROOT, csv_frame, daily, houses, runs, shell

import tabfit
from tabfit.settings.compose import Composer
from tabfit.settings.params import write_params
from tabfit.tracking.registry import load_outcome
from tabfit.tracking.store import Store
from tabfit.workflow.worker import meanwhile

STAGES = ["prepare", "featurize", "train", "evaluate"]


def repro(*options):
    return re.findall(r"Running stage '(?!config)(\w+)'", shell("dvc", "repro", *options))


def outdated():
    """The stages that DVC finds changed, without the seconds that running them takes."""
    shell("tabfit", "stage", "config")
    return [stage for stage in json.loads(shell("dvc", "status", "--json")) if stage != "config"]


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
    assert {"residuals.png", "columns_over_time.png", "forecast.png"} <= {
        file.name for file in Path("results/plots").iterdir()
    }
    shell("dvc", "plots", "show")

    edit("conf/model/mlp.yaml", "lr: 0.02", "lr: 0.03")
    assert repro() == []

    # Alone, `evaluate` makes what `train` had drafted for it.
    results = {file: file.read_bytes() for file in Path("results").rglob("*.p*")}
    Store().client.delete_run(runs()[0].info.run_id)
    edit("src/tabfit/evaluation/report.css", "960px", "980px")
    assert repro() == STAGES[3:]
    assert "980px" in Path("results/report.html").read_text(encoding="utf-8")
    assert len(results) > 5 and all(file.read_bytes() == results[file] for file in results)

    edit("conf/model/linear.yaml", "weight_decay: null", "weight_decay: 5")
    assert outdated() == ["train"]
    edit("src/tabfit/features/scaling.py", "Centring", "Centering")
    assert repro() == STAGES[1:]


def test_a_draft_of_the_results_serves_only_its_own_training(project, cli, monkeypatch):
    write_params(Path("params.yaml"), Path("params.yaml"), {"model.name": "linear"})
    for stage in ("config", "prepare", "featurize", "train"):
        cli("stage", stage)
    with monkeypatch.context() as patch:
        patch.setattr("tabfit.workflow.reporting.evaluate", lambda *_: 1 / 0)
        cli("stage", "train")
    cli("stage", "evaluate")
    assert runs()[0].info.run_id in Path("results/report.html").read_text(encoding="utf-8")
    assert runs()[0].data.tags["tabfit.reported"] == "true"
    assert not Path("work/results").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks")
def test_work_is_done_in_a_fork_or_else_here():
    here = os.getpid()
    with meanwhile(os.getpid) as result:
        assert result() != here
    with meanwhile(lambda: os.getpid() == here or os._exit(1)) as result:
        assert result() is True
    with pytest.raises(ZeroDivisionError), meanwhile(lambda: 1 / 0) as result:
        result()
    others = set(multiprocessing.active_children())
    with meanwhile(signal.pause):
        (child,) = set(multiprocessing.active_children()) - others
    assert not child.is_alive()


def test_a_refit_is_the_same_beside_the_fit_and_after_it(cli, monkeypatch, no_reports):
    daily().to_csv("daily.csv", index=False)
    for cells in (0, 1_000_000):
        monkeypatch.setattr("tabfit.workflow.training.SMALL_CELLS", cells)
        cli("train", *QUICK, "data.path=daily.csv", "data.target=temp", "features.lags=[1]")
    beside, after = (tabfit.load(run.info.run_id).predict_frame(daily()[-50:]) for run in runs())
    assert beside.equals(after)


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
    assert len(tabfit.load("latest").predict("data/line.csv")) == 1000


def test_an_edit_to_an_experiments_data_reruns_all(checkout):
    write_params(Path("params.yaml"), Path("params.yaml"), {"experiment": "line"})
    assert repro() == STAGES
    assert {"fit.png", "coefficients.png"} <= {
        file.name for file in Path("results/plots").iterdir()
    }
    edit("data/seattle.csv", "2013", "2012")
    assert repro() == []
    edit("data/line.csv", "x,y\n", "x,y\n0,0.3\n")
    assert outdated() == ["prepare"]


def test_an_archive_without_git_runs(checkout):
    shell("git", "archive", "--output", "all.tar", "HEAD")
    shutil.rmtree(".git")
    shutil.unpack_archive("all.tar", "unpacked", filter="data")
    assert "Test RMSE" in shell("dvc", "repro", cwd="unpacked")


def test_the_readmes_project_from_init_to_a_clone(tmp_path, cli, monkeypatch):
    houses().assign(no=range(240)).to_csv("houses.csv", index=False)
    houses(5, seed=1).drop(columns="price").to_csv("new.csv", index=False)
    section = (ROOT / "README.md").read_text(encoding="utf-8").split("## Your own table")[1]
    for line in re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1].splitlines():
        command = shlex.split(line, comments=True)
        if command[0] == "cd":
            monkeypatch.chdir(command[1])
        elif command[0] != "tabfit":
            shell(*command)
        elif command[1] not in ("ui", "serve"):  # These run until they are stopped.
            cli(*command[1:])
    assert "a row counter" in Path("params.yaml").read_text()
    Path("conf/experiment").mkdir()
    Path("conf/experiment/ridge.yaml").write_text(
        "# @package _global_\ndefaults: [override /model: linear]\n"
    )
    assert cli("train", "--cfg", "job", "-p", "model.name", "experiment=ridge").out == "linear\n"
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
    assert not list(Path("p/conf").rglob("*.*"))
    assert Path("p/data").stat().st_mode == Path("p/conf").stat().st_mode
    cli("init", "p", "--data", "h.csv", "--target", "area", fails="already has params.yaml")


@pytest.mark.parametrize(("file_mode", "folder_mode"), [(0o600, 0o755), (0o644, 0o700)])
def test_a_private_table_stays_private(cli, monkeypatch, file_mode, folder_mode):
    Path("source").mkdir(folder_mode)
    houses().to_csv("source/h.csv", index=False)
    Path("source/h.csv").chmod(file_mode)
    cli("init", "p", "--data", "source/h.csv", "--target", "price")
    monkeypatch.chdir("p")
    assert not Path("data/h.csv").stat().st_mode & 0o077
    Path("work").rmdir()
    for stage in ("config", "prepare"):
        cli("stage", stage)
    (cached,) = (file for file in Path(".dvc/cache").rglob("*") if file.is_file())
    for file in (cached, Path("work/table/rows.parquet"), Path("results/x"), Path("mlartifacts/x")):
        assert any(not folder.stat().st_mode & 0o077 for folder in file.parents[:-1]), file


def test_predictions_replace_nothing_that_the_pipeline_reads(project, cli, monkeypatch):
    cli("train", "model=linear")
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/other.yaml").write_text("data: {path: other.csv}")
    Path("dvc.yaml").write_text("stages: {clean: {cmd: x, deps: [raw]}}")
    Path("raw").mkdir()
    for name in ("new.csv", "other.csv", "raw/a.csv", "earlier.csv"):
        houses(5).to_csv(name, index=False)
    Path("link.csv").symlink_to("houses.csv")
    Path("twin.csv").hardlink_to("houses.csv")
    predict = ["predict", project / "new.csv", "--model", "latest", "-o"]
    tables = ["new.csv", "houses.csv", "link.csv", "twin.csv", "other.csv", "raw/../raw/a.csv"]
    for name in [*tables, "params.yaml", "dvc.yaml", "conf/experiment/other.yaml", "mlflow.db"]:
        before = Path(name).read_bytes()
        cli(*predict, name, fails="would replace")
        assert Path(name).read_bytes() == before
    for name in ("earlier.csv", "raw/b.csv"):
        cli(*predict, name)
    Path("other.csv").unlink()  # As before `dvc pull`.
    cli(*predict, "other.csv", fails="would replace")
    monkeypatch.chdir(project.parent)
    cli(*predict, project / "houses.csv", fails="would replace")


def test_a_project_of_0_1_0_keeps_working(cli):
    """The archive is such a project after a sweep, `dvc repro` and `promote`, less its pictures."""
    with tarfile.open(ROOT / "tests/formats/project-0.1.0.tar.xz") as archive:
        archive.extractall(filter="data")
    shell("git", "init", "-q")
    outputs = ["prediction", "lower", "upper"]
    expected = csv_frame(Path("expected.csv").read_text(encoding="utf-8"))[outputs].to_numpy()
    for model in ([], ["--model", "champion"]):
        found = csv_frame(cli("predict", "new.csv", *model).out)[outputs].to_numpy()
        assert found == pytest.approx(expected, rel=1e-5)
    assert re.search(r"^1 +2739a328 +55.16 ", cli("compare").out, re.MULTILINE)
    assert "val_mae" in cli("compare", "--metric", "mae").out
    cli("promote", "bc17c644", fails="loses to the champion")

    assert repro() == STAGES
    assert ": 1 run." in cli("compare").out  # Those of 0.1.0 had other test rows.
    assert runs()[0].data.params["intervals.level"] == "0.8"  # An edit in its copy of conf/.
    write_params(Path("params.yaml"), Path("params.yaml"), {"metric": "mae"})
    cli("stage", "config")
    assert re.findall(r"digests\.\w+", shell("dvc", "status")) == ["digests.train"]

    cli("adopt", "bc17c644")
    adopted = Composer(Path.cwd()).compose()
    assert (adopted.features.scaling, adopted.metric) == ("quantile", "auto")
    assert (adopted.model.kind, adopted.model.weight_decay) == ("linear", 0.1)
    cli("train", "model.weight_decay=10")
    cli("promote", "latest", fails="loses to the champion, narrow")


NETWORK = """
from sizes import DEPTH
from torch import nn

class Net(nn.Sequential):
    def __init__(self, n_features, width, activation):
        super().__init__(nn.Linear(n_features, width), *[activation] * DEPTH, nn.Linear(width, 1))
"""


def test_a_users_network_from_an_experiment_to_the_pipeline(cli, monkeypatch):
    houses().to_csv("h.csv", index=False)
    cli("init", "p", "--data", "h.csv", "--target", "price", "model.epochs=2", "split.folds=2")
    monkeypatch.chdir("p")
    # git does not track these, so DVC's temporary copy lacks them.
    Path("net.py").write_text(NETWORK)
    Path("sizes.py").write_text("DEPTH = 1")
    Path("conf/model/mine.yaml").write_text(
        "defaults: [custom]\nnetwork: {_target_: net.Net, width: 4}"
    )
    further = ["+model.network.activation._target_=torch.nn.Tanh", "+model.network.width=8"]
    further += ["+trainer.callbacks=[{_target_:pytorch_lightning.callbacks.LearningRateMonitor}]"]
    shell("dvc", "exp", "run", "--temp", *(f"-S{text}" for text in ["model.name=mine", *further]))
    (run,) = runs()
    assert run.data.params["model.network.activation._target_"] == "torch.nn.Tanh"

    cli("adopt")
    cli("stage", "config")
    resolved = Path("results/settings.json").read_text()
    assert Composer(Path.cwd()).compose().flat() == load_outcome(Store(), run).settings.flat()
    Path("sizes.py").write_text("DEPTH = 2")
    cli("stage", "config")
    before, after = (
        json.loads(text)["digests"]
        for text in (resolved, Path("results/settings.json").read_text())
    )
    assert [stage for stage in before if before[stage] != after[stage]] == ["train"]
