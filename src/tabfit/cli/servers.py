"""`tabfit serve` and `tabfit ui`."""

import os
import socket
import subprocess
import sys
import time
from argparse import Namespace
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from threading import Thread

from tabfit.errors import TabfitError
from tabfit.terminal import note, say

# How long requests may take to finish, once the server is told to stop.
GRACE_SECONDS = 3


def serve(arguments: Namespace) -> None:
    import uvicorn

    from tabfit.predictor.server import build_app
    from tabfit.tracking.references import load

    predictor = load(arguments.model)
    with listening_socket(arguments.host, arguments.port) as listener:
        address = f"http://{arguments.host}:{listener.getsockname()[1]}"
        note(f"Serving {predictor.spec.label}: POST {address}/invocations")
        # The server's worker processes would otherwise import from the working folder first.
        os.environ["PYTHONSAFEPATH"] = "1"
        config = uvicorn.Config(
            build_app(predictor),
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        uvicorn.Server(config).run([listener])


def ui(arguments: Namespace) -> None:
    from tabfit.tracking.store import ARTIFACTS, Store

    store, page = Store(), "/#/experiments?workflowType=machine_learning"
    if newest := store.newest():  # Without the option, MLflow shows its menu for LLMs.
        page = page.replace("?", f"/{newest.info.experiment_id}/runs?")
    if store.uri.startswith("http"):
        raise TabfitError(
            f"{store.named_by} names a server, which has its own UI: {store.uri.rstrip('/')}{page}"
        )
    listening_socket(arguments.host, arguments.port).close()
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(arguments.host, arguments.host)
    address = f"http://{f'[{host}]' if ':' in host else host}:{arguments.port}"
    note("Starting MLflow's UI.")
    command = [
        *(sys.executable, "-m", "mlflow", "server"),
        *("--artifacts-destination", (store.folder / ARTIFACTS).as_uri()),
        *("--host", arguments.host, "--port", str(arguments.port), "--workers", "1"),
        *("--uvicorn-opts", "--log-level warning"),
    ]
    # Background jobs serve MLflow's LLM features, and would start a dozen more processes.
    environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", **os.environ}
    environment["MLFLOW_BACKEND_STORE_URI"] = store.uri  # `ps` would show an argument's password.
    with subprocess.Popen(
        command, env=environment, stderr=subprocess.PIPE, text=True, errors="replace"
    ) as server:

        def announce() -> None:
            while server.poll() is None:
                with suppress(OSError, HTTPException):
                    with closing(HTTPConnection(host, arguments.port, timeout=5)) as connection:
                        connection.request("GET", "/health")
                        connection.getresponse()
                    say(f"Open {address}{page} (Ctrl-C stops it).")
                    return
                time.sleep(0.2)

        Thread(target=announce, daemon=True).start()
        try:
            for line in server.stderr or ():
                note(line.rstrip())
            if server.wait():
                raise TabfitError("MLflow's server stopped with an error.")
        finally:
            server.terminate()


def listening_socket(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        raise TabfitError(
            f"Cannot listen on {host}:{port}: {reason}. Choose another --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
