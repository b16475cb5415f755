"""Every route of the server."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from singular_bot.intake.webhook import Webhook
from singular_bot.web.setup import Setup


def application(webhook: Webhook, setup: Setup) -> Starlette:
    routes = [
        Route("/webhook", webhook.receive, methods=["POST"]),
        Route("/healthz", _health),
        Route("/setup", setup.offer),
        Route("/setup/done", setup.finish),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _error})


async def _health(_request: Request) -> Response:
    return JSONResponse({"status": "ok"})


async def _error(_request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)
