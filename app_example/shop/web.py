"""The sign-up endpoint, which `bin/app run` serves beside the workers."""

import asyncio
import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import forj
import uvicorn
from pydantic import BaseModel, Field, ValidationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from shop.database import add_customer
from shop.emails import Welcome
from shop.mail import ADDRESS
from shop.settings import Settings
from shop.wiring import Jobs

log = logging.getLogger(__name__)


class SignUp(BaseModel):
    email: str = Field(pattern=f"^{ADDRESS}$", max_length=254)


def create_app(settings: Settings, jobs: Jobs) -> Starlette:
    async def sign_up(request: Request) -> JSONResponse:
        try:
            email = SignUp.model_validate_json(await request.body()).email
        except ValidationError:
            error = 'send JSON such as {"email": "you@example.com"}'
            return JSONResponse({"error": error}, status_code=422)
        user_id = await asyncio.to_thread(add_customer, settings, email)
        # A fixed id, so that a repeated request sends no second mail.
        welcome = Welcome(user_id=user_id, email=email)
        await jobs.emails_welcome.dispatch(welcome, id=f"welcome-{user_id}")
        return JSONResponse({"user_id": user_id}, status_code=201)

    return Starlette(routes=[Route("/signup", sign_up, methods=["POST"])])


class Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # forj handles signals, and cancels the service after its jobs drain


@forj.service
async def web(settings: Settings, jobs: Jobs) -> None:
    app = create_app(settings, jobs)
    server = Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=5))
    with socket.create_server(("127.0.0.1", settings.port)) as listener:
        log.info("sign up with a POST to http://%s:%d/signup", *listener.getsockname())
        serving = asyncio.create_task(server.serve([listener]))
        try:
            await asyncio.shield(serving)
        finally:
            server.should_exit = True  # requests under way get their answers
            await serving
