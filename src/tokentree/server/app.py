"""The routes."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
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
from . import chat, choose, completions, decisions, llama, messages, playground, responses, texts, tokens
from .call import Call
from .exchange import EventStream, Exchange, send_whole
from .fields import Body
from .guards import Guards, checked_keys
from .metrics import Measured
from .service import Service
from .wire import Json, Plain, Rejection, failure

Route = Callable[[Call, Any], Any]
"""A function that returns the answer, or a kind of `Generating`. The OpenAPI page shows its docstring."""

_ROUTES: dict[str, tuple[type[Body], Route]] = {
    "/v1/chat/completions": (chat.ChatRequest, chat.Chat),
    "/v1/completions": (completions.CompletionRequest, completions.Completions),
    "/v1/responses": (responses.ResponsesRequest, responses.Responses),
    "/v1/responses/input_tokens": (responses.ResponsesRequest, tokens.input_tokens),
    "/apply-template": (chat.ChatRequest, tokens.apply_template),
    "/v1/messages": (messages.MessagesRequest, messages.Messages),
    "/v1/messages/count_tokens": (messages.MessagesRequest, tokens.count_tokens),
    "/v1/edit": (texts.EditRequest, texts.edit),
    "/v1/extract": (texts.ExtractRequest, texts.extract),
    "/v1/decisions": (decisions.DecisionsRequest, decisions.decisions),
    "/v1/systemone": (decisions.SystemOneRequest, decisions.system_one),
    "/v1/choose": (choose.ChooseRequest, choose.choose),
    "/completion": (llama.LlamaRequest, llama.Llama),
    "/infill": (llama.InfillRequest, llama.Infill),
    "/tokenize": (tokens.TokenizeRequest, tokens.tokenize),
    "/detokenize": (tokens.DetokenizeRequest, tokens.detokenize),
}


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
    service = Service(model, name, queue, dict(defaults or {}))
    app = FastAPIOffline(
        title="tokentree",
        version=__version__,
        redoc_url=None,
        static_url="/docs/viewer",
        default_response_class=Plain,
        responses={"4XX": {"description": "An error object in OpenAI's shape, or in Anthropic's on its routes."}},
        exception_handlers={RequestValidationError: _invalid, HTTPException: _refused, Error: _failed},
    )
    # `Guards` checks the key. Declaring it here gives the OpenAPI page a field for one.
    declared = [Depends(HTTPBearer(auto_error=False))] if keys else []
    for path, (body, route) in _ROUTES.items():
        names: Json = {"name": route.__name__.lower(), "summary": (route.__doc__ or "").removesuffix(".")}
        app.post(path, dependencies=declared, **names)(_endpoint(service, body, route))
    app.include_router(_model_routes(model, name), dependencies=declared)

    @app.get("/health", summary="Whether the server is up")
    async def health() -> Json:
        return {"status": "ok"}

    @app.get("/metrics", summary="Prometheus metrics", response_class=Response)
    async def measurements() -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    app.include_router(playground.router)
    app.add_middleware(Guards, keys=checked_keys(keys), origins=origins)
    if origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["Retry-After"],
        )
    app.add_middleware(Measured, metrics=service.metrics)
    return app


def _endpoint(service: Service, body: Any, route: Route) -> Callable[..., Any]:
    async def endpoint(request: body, http: Request) -> Response:
        call = Call(service, http.scope, request)
        if not isinstance(route, type):
            return Exchange(call, partial(send_whole, call, lambda: route(call, request)))
        reply = route(call, request)
        if request.stream:
            return Exchange(call, EventStream(reply))
        return Exchange(call, partial(send_whole, call, lambda: reply.whole(reply.run())))

    return endpoint


def _model_routes(model: Model, name: str) -> APIRouter:
    """These are not async, because a remote model may have to ask its server."""
    router = APIRouter()
    started = int(time.time())

    def card() -> Json:
        return {
            "id": name,
            "object": "model",
            "created": started,
            "owned_by": "tokentree",
            "max_model_len": model.context,
            "meta": {"n_ctx": model.context},
            # Anthropic's clients read these.
            "type": "model",
            "lifecycle": "active",
            "display_name": name,
            "created_at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(started)),
        }

    @router.get("/props", summary="The context's size and the chat template, as llama-server gives them")
    def properties() -> Json:
        return {
            "model_alias": name,
            "default_generation_settings": {"n_ctx": model.context},
            "chat_template": (model.tokenizer and model.tokenizer.template) or "",
            "modalities": {"vision": False, "audio": False},
        }

    @router.get("/v1/models", summary="The served model")
    def models() -> Json:
        for_typesafe = {"name": name, "description": "", "release_date": card()["created_at"][:10]}
        return {"object": "list", "data": [card()], "has_more": False, "models": [for_typesafe]}

    @router.get("/v1/models/{id:path}", summary="The served model, by its name")
    def one_model(id: str) -> Json:
        if id != name:
            raise Rejection(404, f"there is no model {id!r:.200}; this server has {name!r}", "model")
        return card()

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
