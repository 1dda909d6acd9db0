"""Using a model needs no torch, and its folder needs only what its requirements.txt names."""

import json
import sys
import tarfile
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest
from helpers import QUICK, ROOT, daily, free_port, houses, shell
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from test_forecast import QUICK as QUICK_FORECAST
from test_text_and_ids import adverts

import tabfit
from tabfit import Regressor

EVERY_INTERFACE = """
import json, signal, sys, threading, time, urllib.request
import mlflow.pyfunc, pandas as pd, tabfit
from tabfit.cli.main import main

port, *folders = sys.argv[1:]
replies = []

def client(rows):
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/invocations", rows, {"Content-Type": "text/csv"}
    )
    for _ in range(1000):
        try:
            replies.append(json.load(urllib.request.urlopen(request))["predictions"])
            break
        except OSError:
            time.sleep(0.02)
    signal.raise_signal(signal.SIGTERM)

signal.signal(signal.SIGTERM, lambda *_: None)
for folder in folders:
    rows = f"{folder}.csv"
    assert main(["predict", rows, "--model", folder, "-o", "out.csv"]) == 0
    tabfit.load(folder).predict(rows)
    mlflow.pyfunc.load_model(folder).predict(pd.read_csv(rows, dtype=str))
    threading.Thread(target=client, args=[open(rows, "rb").read()]).start()
    main(["serve", "--model", folder, "--port", port])
assert len(replies) == len(folders)
for command in ("compare", "promote --force", "evaluate data/houses.csv --model champion"):
    assert main(command.split()) in (0, 3), command
print(sorted({"torch", "pytorch_lightning", "lightning_fabric"} & sys.modules.keys()))
"""
WITH_ITS_REQUIREMENTS = """
import json, sys

sys.path[:] = [entry for entry in sys.path if not entry.endswith("src")]
predictions = {}
for folder, absent in json.load(open("absent.json")).items():
    for name in [name for name, module in sys.modules.items() if module is None]:
        del sys.modules[name]
    sys.modules.update(dict.fromkeys(set(absent) - sys.modules.keys()))  # None fails an import.
    import mlflow.pyfunc.scoring_server, pandas as pd
    rows = pd.read_csv(f"{folder}.csv", dtype=str, keep_default_na=False)
    predictions[folder] = list(mlflow.pyfunc.load_model(folder).predict(rows)["prediction"])
assert "tabfit.zip" in sys.modules["tabfit"].__file__
print(json.dumps(predictions))
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """By folder, the packages that it alone needs. Beside each is a file of rows to predict."""
    root, found = tmp_path_factory.mktemp("light"), {}
    days, dated = daily(150), houses(600).assign(sold=daily(600)["date"])
    future = daily(153).drop(columns="temp")[150:]
    holidays, derive = "features.holidays=DE", 'features.derive={a_bed:"area/beds"}'
    for name, model, overrides, frame, further in (
        ("linear", "linear", [], houses(), set()),
        ("mlp", "mlp", QUICK, houses(), set()),
        ("forecast", "forecast", [*QUICK_FORECAST, "features.horizon=3"], days, set()),
        ("holidays", "linear", [holidays], dated, {"holidays"}),
        ("derived", "linear", [derive], houses(), {"simpleeval"}),
        ("text", "linear", [], adverts(), {"scipy"}),
    ):
        X, y = frame.drop(columns=(target := "temp" if frame is days else "price")), frame[target]
        Regressor(model, overrides).fit(X, y).save(root / name)
        (future if frame is days else X[:3]).to_csv(root / f"{name}.csv", index=False)
        found[str(root / name)] = further
    return found


def test_using_a_model_imports_no_torch(models):
    with tarfile.open(ROOT / "tests/formats/project-0.1.0.tar.xz") as archive:
        archive.extractall(filter="data")
    Path("new.csv").rename("results/model.csv")
    folders = [*list(models)[:3], "results/model"]
    assert "\n[]\n" in shell(sys.executable, "-c", EVERY_INTERFACE, free_port(), *folders)


def installed_with(names):
    """The distributions that pip installs for these."""
    found, names = set(), list(names)
    while names:
        if (name := canonicalize_name(names.pop())) not in found:
            found.add(name)
            needs = map(Requirement, requires(name) or ())
            names += [n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""})]
    return found


def test_a_folder_predicts_with_only_its_requirements(models):
    absent, modules = {}, packages_distributions()
    for folder, further in models.items():
        lines = Path(folder, "requirements.txt").read_text().split()
        installed = installed_with(line.partition("==")[0] for line in lines)
        large = {"torch", "mlflow", "scikit-learn", "scipy", "holidays", "simpleeval"}
        assert installed & large == further
        absent[folder] = [
            module
            for module, names in modules.items()
            if module != "tabfit" and installed.isdisjoint(map(canonicalize_name, names))
        ]
    Path("absent.json").write_text(json.dumps(absent))
    output = shell(sys.executable, "-c", WITH_ITS_REQUIREMENTS)
    assert json.loads(output.splitlines()[0]) == {
        folder: pytest.approx(tabfit.load(folder).predict(f"{folder}.csv")) for folder in models
    }
