"""MLflow's scoring protocol, with tabfit's own readers so that `007` and `NA` arrive intact."""

import io
import json
from functools import partial
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

import tabfit
from tabfit.errors import TabfitError, listing
from tabfit.predictor.predictor import Predictor
from tabfit.reading.delimited import DelimitedFile
from tabfit.reading.formats import Records
from tabfit.reading.layout import check_unique
from tabfit.reading.source import Source
from tabfit.settings.schema import ReadingSettings

MAX_BODY_BYTES = 100 * 2**20
# A smaller request is answered sooner than a thread could take it over.
INLINE_BYTES = 20_000
FORMS = ("dataframe_split", "dataframe_records", "instances", "inputs")
NAME = "The request"


def build_app(predictor: Predictor) -> Starlette:
    async def invocations(request: Request) -> Response:
        kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if kind not in ("application/json", "text/csv"):
            return _refusal(415, "Send Content-Type: application/json or text/csv.")
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                return _refusal(
                    413, f"A request may have {MAX_BODY_BYTES >> 20} MB. Use `tabfit predict`."
                )
        answer = partial(_answer, predictor, bytes(body), kind == "text/csv")
        try:
            return answer() if len(body) <= INLINE_BYTES else await run_in_threadpool(answer)
        except TabfitError as error:
            return _refusal(400, str(error))

    return Starlette(
        routes=[
            Route("/invocations", invocations, methods=["POST"]),
            Route("/ping", PlainTextResponse("\n")),
            Route("/health", PlainTextResponse("\n")),
            Route("/version", PlainTextResponse(tabfit.__version__)),
        ]
    )


def _refusal(status: int, message: str) -> Response:
    content = json.dumps({"error_code": "BAD_REQUEST", "message": message})
    return Response(content, status, media_type="application/json")


def _answer(predictor: Predictor, body: bytes, is_csv: bool) -> Response:
    reading = ReadingSettings(columns=predictor.schema.headerless_names)
    source: Source
    if is_csv:
        source = DelimitedFile(NAME, partial(io.BytesIO, body), reading, predictor.expected)
    else:
        records = _records(body)
        source = Records(NAME, lambda: records)
    if not source.columns:
        raise TabfitError(f"{NAME} has no rows.")
    outputs, warnings = predictor.answer(source, reading, predictor.level(None))
    if not (
        rows := [dict(zip(predictor.output_names, r, strict=True)) for r in outputs.T.tolist()]
    ):
        raise TabfitError(f"{NAME} has no rows.")
    return JSONResponse({"predictions": rows} | ({"warnings": warnings} if warnings else {}))


def _records(body: bytes) -> list[dict[str, Any]]:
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
