"""Errors as JSON, each with its cause in one line."""

from dataclasses import dataclass

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from streamrec.errors import BadRequestError, NotFoundError, OutageError, StreamrecError
from streamrec.store.models import DamagedModelError

_STATUSES = {NotFoundError: 404, BadRequestError: 422, DamagedModelError: 409, OutageError: 503, StreamrecError: 400}


@dataclass(frozen=True)
class Failure:
    error: str


def failure(status: int, cause: str) -> JSONResponse:
    cause = cause.encode(errors="backslashreplace").decode()  # it may quote half a surrogate pair from a body
    return JSONResponse({"error": cause}, status, {"Retry-After": "1"} if status == 503 else None)


def failure_of(error: StreamrecError) -> JSONResponse:
    return failure(next(status for kind, status in _STATUSES.items() if isinstance(error, kind)), str(error))


def handle_failures(app: FastAPI) -> None:
    @app.exception_handler(StreamrecError)
    async def explained(request: Request, error: StreamrecError) -> JSONResponse:
        return failure_of(error)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
        first = error.errors()[0]
        if isinstance(first.get("input"), bytes):
            return failure(415, "a body needs `Content-Type: application/json`")
        return failure(422, f"{'.'.join(map(str, first['loc']))}: {first['msg'].removeprefix('Value error, ')}")

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> JSONResponse:
        response = failure(error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(Exception)
    async def unexpected(request: Request, error: Exception) -> JSONResponse:
        return failure(500, f"{type(error).__name__} in the server; its log has the details")
