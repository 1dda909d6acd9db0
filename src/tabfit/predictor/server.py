"""MLflow's scoring protocol, with tabfit's own readers so that `007` and `NA` arrive intact."""

import asyncio
import io
import json
from functools import partial
from typing import Any

import anyio
from anyio import to_process, to_thread
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

import tabfit
from tabfit.errors import TabfitError, listing
from tabfit.predictor.predictor import Predictor
from tabfit.reading.columnar import as_texts
from tabfit.reading.delimited import DelimitedFile
from tabfit.reading.json_rows import Records, json_numbers
from tabfit.reading.layout import check_unique
from tabfit.reading.schema import Kind
from tabfit.reading.source import Source
from tabfit.settings.schema import ReadingSettings
from tabfit.terminal import note

MAX_BODY_BYTES = 100 * 2**20
# A smaller request is answered sooner than a thread could take it over.
INLINE_BYTES = 20_000
# A larger one goes to another process, as reading its JSON would hold up every thread of this one.
THREAD_BYTES = 1_000_000
# Each may take ten times the memory of its request.
MOST_PROCESSES = 2
FORMS = ("dataframe_split", "dataframe_records", "instances", "inputs")
NAME = "The request"


def build_app(predictor: Predictor) -> Starlette:
    scorer, processes = Scorer(predictor), anyio.CapacityLimiter(MOST_PROCESSES)

    async def score(request: Request, is_csv: bool) -> Response:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                return _refusal(
                    413, f"A request may have {MAX_BODY_BYTES >> 20} MB. Use `tabfit predict`."
                )
        if len(body) <= INLINE_BYTES:
            return scorer.answer(body, is_csv)
        if len(body) <= THREAD_BYTES:
            return await to_thread.run_sync(scorer.answer, body, is_csv)
        return await to_process.run_sync(
            scorer.answer, body, is_csv, cancellable=True, limiter=processes
        )

    async def invocations(request: Request) -> Response:
        kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if kind not in ("application/json", "text/csv"):
            return _refusal(415, "Send Content-Type: application/json or text/csv.")
        try:
            return await score(request, kind == "text/csv")
        except TabfitError as error:
            return _refusal(400, str(error))
        except ClientDisconnect:
            note(problem := "A client disconnected before it had sent its request.")
            return _refusal(400, problem)
        except anyio.BrokenWorkerProcess:
            note(problem := "The process for a large request died, perhaps for lack of memory.")
            return _refusal(500, problem, "INTERNAL_ERROR")
        except asyncio.CancelledError:  # uvicorn would log a traceback.
            return _refusal(503, "The server is stopping.", "TEMPORARILY_UNAVAILABLE")

    return Starlette(
        routes=[
            Route("/invocations", invocations, methods=["POST"]),
            Route("/ping", PlainTextResponse("\n")),
            Route("/health", PlainTextResponse("\n")),
            Route("/version", PlainTextResponse(tabfit.__version__)),
        ]
    )


def _refusal(status: int, message: str, code: str = "BAD_REQUEST") -> Response:
    content = json.dumps({"error_code": code, "message": message})
    return Response(content, status, media_type="application/json")


class Scorer:
    """Answers the body of a request. It is pickled for another process."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._reading = ReadingSettings(columns=predictor.schema.headerless_names)

    def answer(self, body: bytes | bytearray, is_csv: bool) -> Response:
        predictor, reading = self._predictor, self._reading
        source: Source
        if is_csv:
            open_bytes = partial(io.BytesIO, bytes(body))
            source = DelimitedFile(NAME, open_bytes, reading, predictor.expected)
        else:
            records = _records(body)
            source = Records(NAME, lambda: records, _cells)
        if not source.columns:
            raise TabfitError(f"{NAME} has no rows.")
        outputs, warnings = predictor.answer(source, reading, predictor.level(None))
        names = predictor.output_names
        if not (rows := [dict(zip(names, row, strict=True)) for row in outputs.T.tolist()]):
            raise TabfitError(f"{NAME} has no rows.")
        return JSONResponse({"predictions": rows} | ({"warnings": warnings} if warnings else {}))


def _cells(values: list[Any], wanted: Kind | None) -> Any:
    """Text, as in a file of JSON, but for numbers that would only be read back as they are."""
    numbers = json_numbers(values) if wanted == "number" else None
    return as_texts(values) if numbers is None else numbers


def _records(body: bytes | bytearray) -> list[dict[str, Any]]:
    try:
        content = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise TabfitError(f"{NAME} is not valid JSON: {error}") from None
    forms = [form for form in FORMS if isinstance(content, dict) and form in content]
    if len(forms) != 1:
        raise TabfitError(f"{NAME} must be an object with exactly one of {listing(FORMS)}.")
    if content.get("params"):
        raise TabfitError("This model takes no params.")
    rows = content[forms[0]]
    try:
        if forms[0] == "dataframe_split":
            check_unique(rows["columns"], NAME)
            rows = [dict(zip(rows["columns"], row, strict=True)) for row in rows["data"]]
        elif isinstance(rows, dict):
            columns = [cells if isinstance(cells, list) else [cells] for cells in rows.values()]
            rows = [dict(zip(rows, row, strict=True)) for row in zip(*columns, strict=True)]
    except TabfitError:
        raise
    except (KeyError, TypeError, ValueError):
        rows = None
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise TabfitError(f"{forms[0]} must give every row a value for each named column.")
    return rows
