"""A predictor as an MLflow model: a folder that carries all it needs but public packages."""

import io
import json
import platform
import shutil
import zipfile
from functools import cache
from importlib.metadata import version
from pathlib import Path

import yaml
from mlflow.models import Model, ModelSignature
from mlflow.pyfunc import add_to_model
from mlflow.types.schema import AnyType, ColSpec, Schema

from tabfit.predictor.predictor import Predictor
from tabfit.predictor.storage import save_predictor
from tabfit.settings.digests import package_sources

LOADER = "tabfit_model"
# The rest of the package travels with each model.
NOT_CARRIED = (
    *("cli/", "sweeps/", "promotion/", "workflow/", "tracking/", "evaluation/", "fitting/"),
    *("models/", "training/", "onnx_export/", "__main__.py", "estimator.py", "stages.py"),
    *("predictor/server", "settings/compose", "settings/conf", "settings/naming"),
    *("settings/overrides", "settings/params", "settings/protected", "settings/tracking"),
    *("settings/user_stages", "settings/yaml_files"),
)
# mlflow-skinny loads and serves models; it lacks the tracking server and its libraries.
REQUIREMENTS = [
    *("charset-normalizer", "mlflow-skinny", "numpy", "pandas", "pyarrow", "pydantic"),
    *("onnxruntime", "safetensors", "threadpoolctl"),
]
README = """\
# A tabfit model

It predicts from raw rows. tabfit is on no public index, so this folder carries the part that
predicts (`code/`). To rebuild the environment, in this folder and with Python {python}:

    python -m venv ../model-env
    ../model-env/bin/pip install -r requirements.txt
    . ../model-env/bin/activate

Then serve it with `mlflow models serve -m . --env-manager local`, and post JSON like
`serving_input_example.json` to `/invocations`. Or, in Python:

    model = mlflow.pyfunc.load_model("path/to/this/folder")
    model.predict(rows)  # A DataFrame with the columns of input_example.json.
"""


def write_model(predictor: Predictor, folder: Path) -> None:
    save_predictor(predictor, folder)
    # Any type, and optional: MLflow then passes every value to tabfit's parser untouched.
    columns = [*predictor.required, *predictor.optional]
    inputs = Schema([ColSpec(AnyType(), column.name, required=False) for column in columns])
    outputs = Schema([ColSpec("double", name) for name in predictor.output_names])
    model = Model(
        run_id=predictor.spec.run_id,
        signature=ModelSignature(inputs, outputs),
        saved_input_example_info={
            "artifact_path": "input_example.json",
            "serving_input_path": "serving_input_example.json",
            "type": "dataframe",
            "pandas_orient": "split",
        },
    )
    add_to_model(model, LOADER, code="code", conda_env="conda.yaml", python_env="python_env.yaml")
    model.save(folder / "MLmodel")

    example = {
        "columns": predictor.input_names,
        "data": [list(predictor.example_row().values())],
    }
    texts = _environment_files(*predictor.requirements) | {
        "input_example.json": json.dumps(example),
        "serving_input_example.json": json.dumps({"dataframe_split": example}),
    }
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")
    (folder / "code").mkdir()
    shutil.copyfile(Path(__file__).with_name("loader.py"), folder / "code" / f"{LOADER}.py")
    (folder / "code" / "tabfit.zip").write_bytes(_carried_source())


@cache
def _environment_files(*further: str) -> dict[str, str]:
    # A build's suffix, such as +cpu, is not on the public index.
    pins = [f"{name}=={version(name).partition('+')[0]}" for name in (*REQUIREMENTS, *further)]
    python = platform.python_version()
    conda = {
        "name": "tabfit-model",
        "channels": ["conda-forge"],
        "dependencies": [f"python={python}", "pip", {"pip": pins}],
    }
    virtualenv = {
        "python": python,
        "build_dependencies": ["pip"],
        "dependencies": ["-r requirements.txt"],
    }
    return {
        "requirements.txt": "\n".join(pins) + "\n",
        "conda.yaml": yaml.safe_dump(conda),
        "python_env.yaml": yaml.safe_dump(virtualenv),
        "README.md": README.format(python=python),
    }


@cache
def _carried_source() -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path, source in package_sources().items():
            if not path.startswith(NOT_CARRIED):
                archive.writestr(zipfile.ZipInfo(f"tabfit/{path}"), source, zipfile.ZIP_DEFLATED)
    return content.getvalue()
