"""The routes."""

import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib import metadata, resources

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import HTMLResponse, Response

from ..model import Model
from .choose import Choose, ChooseRequest
from .exchange import Service
from .guards import Guards
from .llama import InfillRequest, Llama, LlamaRequest
from .metrics import Measured, Metrics
from .openai import Chat, ChatRequest, CompletionRequest, Completions
from .wire import Json, Plain, Rejection, failure
from .worker import Worker

_PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; "
    "connect-src 'self'; frame-ancestors 'none'"
)


def create_app(
    model: Model, name: str, *, keys: Sequence[str] = (), origins: Sequence[str] = (), queue: int = 128
) -> FastAPI:
    metrics, started = Metrics(), int(time.time())
    service = Service(model, name, Worker(model._driver, metrics, queue), metrics)
    page = resources.files(__package__).joinpath("playground.html").read_text(encoding="utf-8")

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        service.worker.start()
        yield
        service.worker.stop()

    app = FastAPI(
        title="tokentree",
        version=metadata.version("tokentree"),
        lifespan=lifespan,
        redoc_url=None,
        default_response_class=Plain,
        responses={"4XX": {"description": "An error object in OpenAI's shape."}},
        exception_handlers={RequestValidationError: _invalid, HTTPException: _refused},
    )

    @app.post("/v1/chat/completions", summary="Answer chat messages")
    async def chat(request: ChatRequest) -> Response:
        return Chat(service, request)

    @app.post("/v1/completions", summary="Continue a prompt, or fill in before a suffix")
    async def completions(request: CompletionRequest) -> Response:
        return Completions(service, request)

    @app.post("/v1/choose", summary="Pick among options, with probabilities")
    async def choose(request: ChooseRequest) -> Response:
        return Choose(service, request)

    @app.post("/completion", summary="Continue a prompt, as llama-server does")
    async def completion(request: LlamaRequest) -> Response:
        return Llama(service, request)

    @app.post("/infill", summary="Complete at an editor's cursor, as llama-server does")
    async def infill(request: InfillRequest) -> Response:
        return Llama(service, request)

    @app.get("/v1/models", summary="The served model")
    async def models() -> Json:
        card = {
            "id": name,
            "object": "model",
            "created": started,
            "owned_by": "tokentree",
            "max_model_len": model.context,
        }
        return {"object": "list", "data": [card]}

    @app.get("/health", summary="Whether the server is up")
    async def health() -> Json:
        return {"status": "ok"}

    @app.get("/metrics", summary="Prometheus metrics", response_class=Response)
    async def measurements() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", summary="The playground", response_class=HTMLResponse)
    async def playground() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})

    app.add_middleware(Guards, keys=keys, origins=origins)
    if origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["Retry-After"],
        )
    app.add_middleware(Measured, metrics=metrics)
    return app


async def _invalid(_: Request, error: RequestValidationError) -> Response:
    first = error.errors()[0]
    if first["type"] == "json_invalid" or len(first["loc"]) < 2:
        return failure(Rejection(400, "the body must be a JSON object"))
    return failure(Rejection(400, f"{first['loc'][1]}: {first['msg']}", str(first["loc"][1])))


async def _refused(request: Request, error: HTTPException) -> Response:
    response = failure(
        Rejection(error.status_code, f"{request.method} {request.scope['path']:.200}: {error.detail}")
    )
    response.headers.update(error.headers or {})
    return response
