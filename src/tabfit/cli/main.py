"""The command line: arguments, start-up and how errors are shown."""

import argparse
import gc
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import NoReturn

import tabfit
from tabfit.errors import TabfitError
from tabfit.terminal import discard_output, note, printable
from tabfit.tracking import mlflow_environment, store_failure

REF = "a model folder, run id, models:/ URI, latest or champion (default: results/model)"
RUN = "a run id or its start (default: the newest run, or the newest sweep's winner)"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))  # It repeats what was typed.


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="tabfit", description="Turn a table into a tracked regression model.")
    parser.add_argument("--version", action="version", version=f"tabfit {tabfit.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(
        name: str, module: str, purpose: str, example: str | None = None
    ) -> argparse.ArgumentParser:
        epilog = example and f"Settings follow as key=value, such as {example}."
        subparser = commands.add_parser(
            name, help=purpose, description=purpose, epilog=epilog, allow_abbrev=False
        )
        subparser.set_defaults(module=module, takes_settings=bool(example))
        return subparser

    init = command("init", "cli.init", "Make a project for your table.", "data.drop=[id]")
    init.add_argument("folder", type=Path, metavar="DIR")
    init.add_argument(
        "--data", type=Path, required=True, metavar="FILE", help="or a folder or glob"
    )
    init.add_argument("--target", required=True, metavar="COLUMN")
    init.add_argument("--horizon", type=int, metavar="STEPS", help="forecast every series so far")

    inspect = command("inspect", "cli.inspect", "Show how a table is read.", "data.day_first=true")
    inspect.add_argument("file", type=Path, metavar="FILE")
    inspect.add_argument("--target", metavar="COLUMN")
    inspect.add_argument("--json", action="store_true")

    train = command(
        "train", "cli.train", "Train one tracked run, or a sweep.", "model=linear seed=1"
    )
    train.add_argument("-m", "--multirun", action="store_true", help="sweep: model.lr=0.01,0.03")
    train.add_argument(
        *("--cfg", "-c"),
        nargs="?",
        const="job",
        choices=["job", "hydra", "all"],
        help="only show the settings, Hydra's own, or both",
    )
    train.add_argument("--no-params", action="store_true", help="ignore params.yaml")
    train.add_argument("--package", "-p", metavar="KEY", help="with --cfg: only this part")
    train.add_argument("--resolve", action="store_true", help="with --cfg: as without it")

    compare = command("compare", "cli.runs", "Rank finished runs by validation error.")
    compare.add_argument("--top", type=int, default=20, metavar="N")
    compare.add_argument("--metric", metavar="NAME", help="such as mae (default: each run's own)")
    purpose = "Make a run's model the champion, if it is sound and no worse; or roll back."
    promote = command("promote", "cli.promote", purpose)
    promote.add_argument(
        "run", nargs="?", metavar="RUN", help=f"{RUN}; to roll back, previous or models:/NAME/1"
    )
    promote.add_argument("--on", type=Path, metavar="FILE", help="compare on these rows instead")
    promote.add_argument(
        "--if-better", action="store_true", help="exit 0 if it is merely no better"
    )
    promote.add_argument("--force", action="store_true", help="even if it would be declined")
    adopt = command("adopt", "cli.runs", "Write a run's settings into params.yaml.")
    adopt.add_argument("run", nargs="?", metavar="RUN", help=RUN)

    predict = command(
        "predict", "cli.predict", "Add predictions to a table's rows.", "data.decimal=,"
    )
    predict.add_argument(
        "file", nargs="?", metavar="FILE", help="without one, a model with lags forecasts"
    )
    predict.add_argument("--model", metavar="REF", help=REF)
    predict.add_argument(
        "--output", "-o", type=Path, metavar="FILE", help=".csv or .parquet (default: stdout)"
    )
    predict.add_argument(
        "--keep", action="append", metavar="COLUMNS", help="copy only these of the input: id,date"
    )
    predict.add_argument("--level", type=float, help="of the intervals, such as 0.8")
    predict.add_argument("--explain", action="store_true", help="add each column's contribution")

    purpose = "Score a model on rows with true values; exit 3 if it has decayed."
    evaluate = command("evaluate", "cli.evaluate", purpose, "data.decimal=,")
    evaluate.add_argument("file", type=Path, metavar="FILE")
    evaluate.add_argument("--model", metavar="REF", help=REF)
    evaluate.add_argument("--json", action="store_true")

    export = command("export", "cli.export", "Write a model and its features as one ONNX file.")
    export.add_argument("--onnx", type=Path, required=True, metavar="FILE")
    export.add_argument("--model", metavar="REF", help=REF)
    export.add_argument("--level", type=float, help="of the intervals, such as 0.8")

    serve = command("serve", "cli.servers", "Answer MLflow's scoring protocol.")
    serve.add_argument("--model", metavar="REF", help=REF)
    ui = command("ui", "cli.servers", "Open MLflow's UI on the project's runs.")
    for server, port in ((serve, 5001), (ui, 5000)):
        server.add_argument("--host", default="127.0.0.1")
        server.add_argument("--port", type=int, default=port)

    stage = command("stage", "stages", "Run one pipeline stage; `dvc repro` calls this.")
    stage.add_argument("name", choices=["config", "prepare", "featurize", "train", "evaluate"])
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    arguments, settings = parser.parse_known_args(argv)
    if stray := [word for word in settings if word.startswith("-") or not arguments.takes_settings]:
        parser.error(f"unrecognized arguments: {' '.join(stray)}")
    arguments.settings = settings
    try:
        with mlflow_environment(MLFLOW_LOGGING_LEVEL="CRITICAL"):  # Before MLflow is imported.
            module = import_module(f"tabfit.{arguments.module}")
            return getattr(module, arguments.command)(arguments) or 0
    except BrokenPipeError:
        discard_output()
    except KeyboardInterrupt:
        note("Interrupted.")
        return 130
    except Exception as error:
        from_store = type(error).__module__.startswith(("mlflow", "sqlalchemy", "sqlite3"))
        if not (isinstance(error, TabfitError | OSError) or from_store):
            raise
        note(f"Error: {store_failure(error) if from_store else error}")
        return 1
    return 0


def run() -> None:
    os.environ.setdefault("DVC_NO_ANALYTICS", "1")
    # Idle OpenMP threads spin for long by default, which is ruinous when the cores are shared.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.excepthook = lambda _, error, __: note("".join(traceback.format_exception(error)))
    # The libraries make over a million lasting objects; collecting among them costs two seconds.
    gc.set_threshold(2_000_000, 5, 5)
    try:
        sys.exit(main())
    finally:
        gc.freeze()
