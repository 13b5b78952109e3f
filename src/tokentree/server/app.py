"""The routes."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import Response

from .. import Error, Model, __version__
from . import playground
from .chat import Chat, ChatRequest
from .choose import Choose, ChooseRequest
from .completions import CompletionRequest, Completions
from .decisions import Decisions, DecisionsRequest, SystemOne, SystemOneRequest
from .guards import Access, BodyLimits, checked_keys
from .llama import Infill, InfillRequest, Llama, LlamaRequest
from .messages import Messages, MessagesRequest
from .metrics import Measured, Metrics
from .responses import Responses, ResponsesRequest
from .service import Service
from .texts import Edit, EditRequest, Extract, ExtractRequest
from .tokens import (
    ApplyTemplate,
    CountTokens,
    Detokenize,
    DetokenizeRequest,
    InputTokens,
    Tokenize,
    TokenizeRequest,
)
from .wire import Json, Plain, Rejection, failure


def create_app(
    model: Model,
    name: str,
    *,
    keys: Sequence[str] = (),
    origins: Sequence[str] = (),
    queue: int = 128,
    defaults: Mapping[str, Any] | None = None,
) -> FastAPI:
    """`defaults` has `think` and `template_args` for the chats that say nothing of them."""
    metrics = Metrics()
    service = Service(model, name, metrics, queue, dict(defaults or {}))
    metrics.active.set_function(lambda: service.active)
    app = FastAPIOffline(
        title="tokentree",
        version=__version__,
        redoc_url=None,
        static_url="/docs/viewer",
        default_response_class=Plain,
        responses={"4XX": {"description": "An error object in OpenAI's shape, or in Anthropic's on its routes."}},
        exception_handlers={RequestValidationError: _invalid, HTTPException: _refused, Error: _failed},
    )
    # `Access` checks the key. Declaring it here gives the OpenAPI page a field for one.
    declared = [Depends(HTTPBearer(auto_error=False))] if keys else []
    app.include_router(_call_routes(service), dependencies=declared)
    app.include_router(_model_routes(service), dependencies=declared)
    app.include_router(_status_routes(metrics))
    app.include_router(playground.router)

    app.add_middleware(BodyLimits)
    app.add_middleware(Access, keys=checked_keys(keys), origins=origins)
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


def _call_routes(service: Service) -> APIRouter:
    router = APIRouter()

    @router.post("/v1/chat/completions", summary="Answer chat messages")
    async def chat(request: ChatRequest) -> Response:
        return Chat(service, request)

    @router.post("/v1/completions", summary="Continue a prompt, or fill in before a suffix")
    async def completions(request: CompletionRequest) -> Response:
        return Completions(service, request)

    @router.post("/v1/responses", summary="Answer as OpenAI's Responses API does, storing nothing")
    async def responses(request: ResponsesRequest) -> Response:
        return Responses(service, request)

    @router.post("/v1/responses/input_tokens", summary="Count the prompt of a Responses request")
    async def input_tokens(request: ResponsesRequest) -> Response:
        return InputTokens(service, request)

    @router.post("/apply-template", summary="A chat as the text that the model would read")
    async def apply_template(request: ChatRequest) -> Response:
        return ApplyTemplate(service, request)

    @router.post("/v1/messages", summary="Answer as Anthropic's Messages API does")
    async def messages(request: MessagesRequest) -> Response:
        return Messages(service, request)

    @router.post("/v1/messages/count_tokens", summary="Count the prompt of a Messages request")
    async def count_tokens(request: MessagesRequest) -> Response:
        return CountTokens(service, request)

    @router.post("/v1/edit", summary="Edit a text as an instruction says")
    async def edit(request: EditRequest) -> Response:
        return Edit(service, request)

    @router.post("/v1/extract", summary="Extract a record from a text, with quotes and confidence")
    async def extract(request: ExtractRequest) -> Response:
        return Extract(service, request)

    @router.post("/v1/decisions", summary="Answer typed questions, as OpenAI's Decisions API does")
    async def decisions(request: DecisionsRequest) -> Response:
        return Decisions(service, request)

    @router.post("/v1/systemone", summary="Answer typed questions, as TypeSafe's API does")
    async def system_one(request: SystemOneRequest) -> Response:
        return SystemOne(service, request)

    @router.post("/v1/choose", summary="Pick among options, with probabilities")
    async def choose(request: ChooseRequest) -> Response:
        return Choose(service, request)

    @router.post("/completion", summary="Continue a prompt, as llama-server does")
    async def completion(request: LlamaRequest) -> Response:
        return Llama(service, request)

    @router.post("/infill", summary="Complete at an editor's cursor, as llama-server does")
    async def infill(request: InfillRequest) -> Response:
        return Infill(service, request)

    @router.post("/tokenize", summary="The token ids of a text or a chat, as vLLM and llama-server give them")
    async def tokenize(request: TokenizeRequest) -> Response:
        return Tokenize(service, request)

    @router.post("/detokenize", summary="The text of token ids")
    async def detokenize(request: DetokenizeRequest) -> Response:
        return Detokenize(service, request)

    return router


def _model_routes(service: Service) -> APIRouter:
    """These are not async, because a remote model may have to ask its server."""
    router = APIRouter()
    started = int(time.time())

    def card() -> Json:
        return {
            "id": service.name,
            "object": "model",
            "created": started,
            "owned_by": "tokentree",
            "max_model_len": service.model.context,
            "meta": {"n_ctx": service.model.context},
            # Anthropic's clients read these.
            "type": "model",
            "lifecycle": "active",
            "display_name": service.name,
            "created_at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(started)),
        }

    @router.get("/props", summary="The context's size and the chat template, as llama-server gives them")
    def properties() -> Json:
        tokenizer = service.model.tokenizer
        return {
            "model_alias": service.name,
            "default_generation_settings": {"n_ctx": service.model.context},
            "chat_template": (tokenizer and tokenizer.template) or "",
            "modalities": {"vision": False, "audio": False},
        }

    @router.get("/v1/models", summary="The served model")
    def models() -> Json:
        for_typesafe = {"name": service.name, "description": "", "release_date": card()["created_at"][:10]}
        return {"object": "list", "data": [card()], "has_more": False, "models": [for_typesafe]}

    @router.get("/v1/models/{id:path}", summary="The served model, by its name")
    def one_model(id: str) -> Json:
        if id != service.name:
            raise Rejection(404, f"there is no model {id!r:.200}; this server has {service.name!r}", "model")
        return card()

    return router


def _status_routes(metrics: Metrics) -> APIRouter:
    router = APIRouter()

    @router.get("/health", summary="Whether the server is up")
    async def health() -> Json:
        return {"status": "ok"}

    @router.get("/metrics", summary="Prometheus metrics", response_class=Response)
    async def measurements() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return router


async def _failed(request: Request, error: Error) -> Response:
    return failure(error, request.scope["path"])


async def _invalid(request: Request, error: RequestValidationError) -> Response:
    first = error.errors()[0]
    if first["type"] == "json_invalid" or len(first["loc"]) < 2:
        return await _failed(request, Rejection(400, "the body must be a JSON object"))
    field = str(first["loc"][1])
    return await _failed(request, Rejection(400, f"{field}: {first['msg']}", field))


async def _refused(request: Request, error: HTTPException) -> Response:
    message = f"{request.method} {request.scope['path']:.200}: {error.detail}"
    response = await _failed(request, Rejection(error.status_code, message))
    response.headers.update(error.headers or {})
    return response
