"""`tokentree serve`."""

import signal
import socket
import sys
import warnings
from pathlib import Path
from typing import Annotated

from typer import Option

from ..errors import InputError
from . import display
from .flags import DEFAULT_MODEL, ModelFlags, with_groups


@with_groups
def serve(
    loading: ModelFlags,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free one.")] = 8012,
    alias: Annotated[str | None, Option(help="The model's name for clients.")] = None,
    api_key: Annotated[
        list[str] | None, Option(envvar="TOKENTREE_API_KEY", help="A key that clients must send. Repeatable.")
    ] = None,
    allow_origin: Annotated[list[str] | None, Option(help="A web origin that may call, or *. Repeatable.")] = None,
    queue: Annotated[int, Option(min=1, help="Most requests running or waiting.")] = 128,
    cache_mb: Annotated[int, Option(min=1, help="Memory for earlier prompts.")] = 1024,
) -> None:
    """Serve the model to OpenAI clients and editors, with a playground."""
    from ..backends.loading import extra

    with extra("server"):
        import uvicorn

        from ..server.app import create_app
    if not all(key.strip() for key in api_key or ()):
        raise InputError("--api-key is empty; give a key, or leave it out")
    try:  # Before the model loads, so that a taken port shows at once.
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        raise InputError(
            f"cannot listen on {host}:{port}: {error.strerror}; use another --host or --port"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with listener, loading.load(cache_mb=cache_mb) as model:
        name = loading.model or DEFAULT_MODEL
        name = getattr(model._runner, "name", Path(name).name if Path(name).exists() else name)
        origins = [origin.rstrip("/") for origin in allow_origin or ()]
        app = create_app(model, alias or name, keys=api_key or (), origins=origins, queue=queue)
        display.note(
            f"Serving {alias or name} at http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        )
        if not api_key and host not in ("127.0.0.1", "::1", "localhost"):
            display.note("warning: anyone who can reach this address can use the model; --api-key prevents that")
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # uvicorn passes it on once the requests are done.
        warnings.simplefilter("always", UserWarning)  # Otherwise Python remembers each client's, for ever.
        config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=600)
        uvicorn.Server(config).run([listener])
