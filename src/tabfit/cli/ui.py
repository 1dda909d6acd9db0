"""`tabfit ui`."""

import os
import subprocess
import sys
from argparse import Namespace

from tabfit.cli.ports import listening_socket
from tabfit.errors import TabfitError
from tabfit.terminal import say
from tabfit.tracking.database import ARTIFACTS
from tabfit.tracking.store import Store


def ui(arguments: Namespace) -> None:
    store = Store()
    if store.uri.startswith("http"):
        raise TabfitError(
            "MLFLOW_TRACKING_URI names a server, which has its own UI. Open that address."
        )
    listening_socket(arguments.host, arguments.port).close()
    address = f"http://{arguments.host}:{arguments.port}"
    if newest := store.newest():
        address += f"/#/experiments/{newest.info.experiment_id}/runs?workflowType=machine_learning"
    say(f"MLflow's UI is starting at {address} (Ctrl-C stops it).")
    command = [
        *(sys.executable, "-m", "mlflow", "server", "--backend-store-uri", store.uri),
        *("--artifacts-destination", (store.folder / ARTIFACTS).as_uri()),
        *("--host", arguments.host, "--port", str(arguments.port), "--workers", "1"),
        *("--uvicorn-opts", "--log-level warning"),
    ]
    # Background jobs serve MLflow's LLM features, and would start a dozen more processes.
    environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", **os.environ}
    with subprocess.Popen(command, env=environment) as server:
        try:
            if server.wait():
                raise TabfitError("MLflow's server stopped with an error.")
        finally:
            server.terminate()
