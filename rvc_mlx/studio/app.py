"""Put the routes, the page and the guard together. Every failure is answered as `{"error": ...}`."""

from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from rvc_mlx.errors import RvcError, explain
from rvc_mlx.studio import api, page_routes
from rvc_mlx.studio.accounts import shown
from rvc_mlx.studio.guard import Guard
from rvc_mlx.studio.refusals import Busy, Refusal
from rvc_mlx.studio.state import Studio

PAGE = Path(__file__).with_name("page")
API_VERSION = "1"


async def _answer(request: Request, error: Exception) -> JSONResponse:
    status, text = 422, explain(error)
    if isinstance(error, Refusal):
        status = error.status
    elif isinstance(error, RequestValidationError):
        text = " ".join(f"{detail['loc'][-1]}: {detail['msg']}." for detail in error.errors())
    elif isinstance(error, HTTPException):
        status, text = error.status_code, f"{error.detail}. /openapi.json describes the API."
    elif not isinstance(error, RvcError):
        status = 500
    text = shown(text, request.app.state.studio.workspace.root)
    return JSONResponse({"error": text}, status, {"Retry-After": "2"} if isinstance(error, Busy) else None)


def create_app(studio: Studio) -> ASGIApp:
    # FastAPI's own documentation pages load their scripts from the network.
    app = FastAPI(
        title="rvc-mlx studio",
        summary="Convert recordings to the voices of one workspace.",
        version=API_VERSION,
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.studio = studio
    app.include_router(api.router)
    app.include_router(page_routes.router)
    app.mount("/", StaticFiles(directory=PAGE, html=True))
    for kind in (RvcError, OSError, RequestValidationError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _answer)
    return Guard(app)
