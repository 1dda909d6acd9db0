"""`tabfit serve`."""

from argparse import Namespace

import uvicorn

from tabfit.cli.ports import listening_socket
from tabfit.predictor.server import build_app
from tabfit.terminal import note
from tabfit.tracking.references import load


def serve(arguments: Namespace) -> None:
    predictor = load(arguments.model)
    with listening_socket(arguments.host, arguments.port) as listener:
        address = f"http://{arguments.host}:{listener.getsockname()[1]}"
        note(
            f"Serving {predictor.spec.run_name} (run {predictor.spec.run_id}): POST "
            f"{address}/invocations"
        )
        uvicorn.Server(uvicorn.Config(build_app(predictor), log_level="warning")).run([listener])
