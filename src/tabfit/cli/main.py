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

REF = "a folder, run id, models:/ URI, latest, champion or previous (default: results/model)"
RUN = "a run id or its first six characters (default: the newest run or sweep's winner)"
TABLE = "the table: a file, a folder or a quoted glob"
TARGET = "the column to predict"
LEVEL = "how often the interval should hold the true value, such as 0.8 (default: as trained)"
JSON = "print JSON instead of text"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))  # It repeats what was typed.


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="tabfit",
        description="Train a model that predicts one numeric column of a table from the others.",
        epilog="To start: `tabfit init DIR --data FILE --target COLUMN`, then `dvc repro` in DIR.",
    )
    parser.add_argument("--version", action="version", version=f"tabfit {tabfit.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(
        name: str, module: str, purpose: str, example: str | None = None
    ) -> argparse.ArgumentParser:
        epilog = example and f"Add settings as key=value, for example: {example}"
        subparser = commands.add_parser(
            name, help=purpose, description=purpose, epilog=epilog, allow_abbrev=False
        )
        subparser.set_defaults(module=module, takes_settings=bool(example))
        return subparser

    init = command("init", "cli.init", "Make a project for your table.", "data.drop=[id]")
    init.add_argument("folder", type=Path, metavar="DIR", help="the project's folder")
    init.add_argument("--data", type=Path, required=True, metavar="FILE", help=TABLE)
    init.add_argument("--target", required=True, metavar="COLUMN", help=TARGET)
    init.add_argument(
        "--horizon", type=int, metavar="STEPS", help="forecast time series this many steps ahead"
    )

    inspect = command("inspect", "cli.inspect", "Show how a table is read.", "data.day_first=true")
    inspect.add_argument("file", type=Path, metavar="FILE", help=TABLE)
    inspect.add_argument("--target", metavar="COLUMN", help=TARGET)
    inspect.add_argument("--json", action="store_true", help=JSON)

    train = command(
        "train", "cli.train", "Train a model and record it in MLflow.", "model=linear seed=1"
    )
    train.add_argument(
        "-m",
        "--multirun",
        action="store_true",
        help="try every combination, as in model.lr=0.01,0.03 seed=0,1",
    )
    train.add_argument(
        *("--cfg", "-c"),
        nargs="?",
        const="job",
        choices=["job", "hydra", "all"],
        help="train nothing; print the settings (job), those of sweeps (hydra), or both (all)",
    )
    train.add_argument(
        "--no-params", action="store_true", help="ignore params.yaml, except for tracking"
    )
    train.add_argument(
        "--package", "-p", metavar="KEY", help="with --cfg: print only this part, such as model"
    )
    train.add_argument(
        "--resolve", action="store_true", help="accepted as in Hydra; --cfg always resolves ${...}"
    )

    compare = command("compare", "cli.runs", "Rank finished runs by validation error.")
    compare.add_argument(
        "--top", type=int, default=20, metavar="N", help="runs to show (default: 20)"
    )
    compare.add_argument(
        "--metric", metavar="NAME", help="rank by this, such as mae (default: each run's metric)"
    )
    purpose = "Make a run's model the champion (the model in use), unless it is worse."
    promote = command("promote", "cli.promote", purpose)
    promote.add_argument(
        "run", nargs="?", metavar="RUN", help=f"{RUN}; to roll back, previous or models:/NAME/1"
    )
    promote.add_argument(
        "--on", type=Path, metavar="FILE", help="compare with the champion on this table"
    )
    promote.add_argument(
        "--if-better", action="store_true", help="exit with 0 if it only fails to beat the champion"
    )
    promote.add_argument("--force", action="store_true", help="promote it even if a check fails")
    adopt = command("adopt", "cli.runs", "Write a run's settings into params.yaml.")
    adopt.add_argument("run", nargs="?", metavar="RUN", help=RUN)

    predict = command(
        "predict", "cli.predict", "Add predictions to a table's rows.", "data.decimal=,"
    )
    predict.add_argument(
        "file",
        nargs="?",
        metavar="FILE",
        help="the rows to predict; omit it to forecast the next steps",
    )
    predict.add_argument("--model", metavar="REF", help=REF)
    predict.add_argument(
        "--output", "-o", type=Path, metavar="FILE", help=".csv or .parquet (default: stdout)"
    )
    predict.add_argument(
        "--keep",
        action="append",
        metavar="COLUMNS",
        help="copy only these input columns, such as id,date",
    )
    predict.add_argument("--level", type=float, help=LEVEL)
    predict.add_argument(
        "--explain", action="store_true", help="add each column's contribution to the prediction"
    )

    purpose = "Score a model on new rows; exit with 3 if it has got worse."
    evaluate = command("evaluate", "cli.evaluate", purpose, "data.decimal=,")
    evaluate.add_argument(
        "file", type=Path, metavar="FILE", help="new rows, with their true values"
    )
    evaluate.add_argument("--model", metavar="REF", help=REF)
    evaluate.add_argument("--json", action="store_true", help=JSON)

    export = command("export", "cli.export", "Write a model and its features as one ONNX file.")
    export.add_argument(
        "--onnx", type=Path, required=True, metavar="FILE", help="the file to write"
    )
    export.add_argument("--model", metavar="REF", help=REF)
    export.add_argument("--level", type=float, help=LEVEL)

    serve = command("serve", "cli.servers", "Serve predictions over HTTP, at /invocations.")
    serve.add_argument("--model", metavar="REF", help=REF)
    ui = command("ui", "cli.servers", "Start MLflow's web UI, to browse the project's runs.")
    for server, port in ((serve, 5001), (ui, 5000)):
        server.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
        server.add_argument("--port", type=int, default=port, help="default: %(default)s")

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
