import gc
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import dvc  # noqa: F401 (its log keeps the stdout that it is imported under, so not one test's)
import pytest
from hypothesis import settings

# Before torch loads. Tests run two at a time, and their threads would fight.
os.environ.update(
    OMP_NUM_THREADS="1",
    OPENBLAS_NUM_THREADS="1",
    DVC_NO_ANALYTICS="1",
    MLFLOW_LOGGING_LEVEL="CRITICAL",
    MLFLOW_DISABLE_TELEMETRY="true",
    ORT_DISABLE_TELEMETRY="1",
    MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
    PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    **{f"GIT_{who}_NAME": "tests" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "tests@example.invalid" for who in ("AUTHOR", "COMMITTER")},
)
# Without bytecode, each of the tests' many processes would compile tabfit again.
for name in ("MLFLOW_TRACKING_URI", "DVC_ROOT", "PYTHONDONTWRITEBYTECODE"):
    os.environ.pop(name, None)
gc.set_threshold(200_000, 5, 5)  # Collecting among the libraries' lasting objects is slow.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session", autouse=True)
def _stores_from_a_copy(tmp_path_factory):
    """MLflow takes a second to make an empty database, so each worker has it make only one."""
    from tabfit.tracking import store

    empty, create = tmp_path_factory.mktemp("empty") / store.DATABASE, store._create_database

    def copy(database):
        if not empty.exists():
            create(empty)
        shutil.copyfile(empty, database)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store, "_create_database", copy)
        yield


@pytest.fixture
def cli(capfd):
    """Run a command in this process. It must succeed, unless `fails` gives its complaint."""
    from tabfit.cli.main import main

    def run(*arguments, fails=None):
        capfd.readouterr()
        status = main([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        assert status == (1 if fails else 0), err
        if fails:
            assert fails in err.splitlines()[-1]
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture
def project(tmp_path):
    """The working folder as a project for the `houses` table, without git or DVC."""
    from helpers import houses

    houses().to_csv(tmp_path / "houses.csv", index=False)
    (tmp_path / "params.yaml").write_text("data: {path: houses.csv, target: price}\n")
    return tmp_path


@pytest.fixture
def example(tmp_path):
    """The working folder with the shipped tables."""
    from helpers import ROOT

    shutil.copytree(ROOT / "data", tmp_path / "data")
    return tmp_path


@pytest.fixture
def no_reports(monkeypatch):
    """Leave out the plots and the boosting baseline, which are most of a small run."""
    monkeypatch.setattr("tabfit.workflow.reporting.evaluate", lambda *_: {})
    monkeypatch.setattr("tabfit.workflow.training.add_costly_baselines", lambda *_: None)
