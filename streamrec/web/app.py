"""The routes and the dashboard's files, put together behind the guard."""

from importlib.metadata import version
from pathlib import Path

from fastapi import Depends, FastAPI
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import ASGIApp

from streamrec.web import export, intake, items, lists, models, monitoring, report
from streamrec.web.backend import Backend
from streamrec.web.envelope import Envelope
from streamrec.web.failures import Failure, handle_failures
from streamrec.web.guard import Guard
from streamrec.web.parameters import refuse_unknown_options
from streamrec.web.shortcut import Shortcut

_STATIC = Path(__file__).with_name("static")


def create_app(backend: Backend) -> ASGIApp:
    settings = backend.deployment.settings.http
    app = FastAPI(
        title="streamrec",
        version=version("streamrec"),
        docs_url=None,  # these two pages load their scripts from elsewhere
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        responses={
            "4XX": {"model": Failure, "description": "Refused, or not found"},
            503: {"model": Failure, "description": "Postgres or Kafka is unavailable; try again"},
        },
    )
    app.state.backend = backend
    app.add_middleware(Shortcut, backend)
    handle_failures(app)
    for routes in (lists, export, items, intake, models, monitoring, report):
        app.include_router(routes.router, dependencies=[Depends(refuse_unknown_options)])

    @app.get("/", include_in_schema=False)
    async def dashboard() -> FileResponse:
        return FileResponse(_STATIC / "index.html")

    app.mount("/static", StaticFiles(directory=_STATIC))

    described = app.openapi()  # FastAPI keeps this very dict
    described["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    described["security"] = [{"token": []}] if settings.token else [{}, {"token": []}]
    return Envelope(Guard(app, settings))
