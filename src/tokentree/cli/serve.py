"""`tokentree serve`."""

import os
import socket
from pathlib import Path
from typing import Annotated

from typer import Option

from .. import InputError
from . import display
from .flags import ModelFlags, ThinkFlags, with_groups


@with_groups
def serve(
    loading: ModelFlags,
    thinking: ThinkFlags,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free one.")] = 8012,
    alias: Annotated[str | None, Option(help="The model's name for clients.")] = None,
    api_key: Annotated[
        list[str] | None,
        Option(help="A key that clients must send. Repeatable.  [default: all of TOKENTREE_API_KEY]"),
    ] = None,
    allow_origin: Annotated[list[str] | None, Option(help="A web origin that may call, or *. Repeatable.")] = None,
    queue: Annotated[int, Option(min=1, help="Most requests running or waiting.")] = 128,
    cache_mb: Annotated[int, Option(min=1, help="Memory for earlier prompts.")] = 1024,
    cache_dir: Annotated[
        Path | None, Option(help="Keep long prompts here across restarts. For GGUF models.")
    ] = None,
    cache_dir_mb: Annotated[int, Option(min=1, help="The most that --cache-dir may hold.")] = 8192,
    quiet: Annotated[bool, Option("--quiet", help="Log no line for each request.")] = False,
) -> None:
    """Serve the model to OpenAI's and Anthropic's clients and to editors, with a playground."""
    from ..backends.loading import extra

    with extra("server"):
        from ..server.app import create_app
        from ..server.guards import checked_keys
        from ..server.running import run
    keys = api_key or _keys_from_environment()
    origins = [origin.rstrip("/") for origin in allow_origin or ()]
    defaults = thinking.options()
    if cache_dir and loading.url:
        raise InputError("--cache-dir does not go with --url")
    caches = {"cache_mb": cache_mb, "cache_dir": cache_dir, "cache_dir_mb": cache_dir_mb}
    # A bad key or a taken port shows before the model loads.
    checked_keys(keys)
    with _listen(host, port) as listener, loading.load(**caches) as model:
        name = alias or model.name
        app = create_app(model, name, keys=keys, origins=origins, queue=queue, defaults=defaults)
        address = f"[{host}]" if ":" in host else host
        display.note(f"Serving {name} at http://{address}:{listener.getsockname()[1]}")
        if not keys and host not in ("127.0.0.1", "::1", "localhost"):
            display.note("warning: anyone who can reach this address can use the model; --api-key prevents that")
        run(app, listener, quiet=quiet)


def _keys_from_environment() -> list[str]:
    """Typer would split the variable at spaces, and take an empty one for no key at all."""
    key = os.environ.get("TOKENTREE_API_KEY")
    return [] if key is None else [key]


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        reason = error.strerror
        raise InputError(f"cannot listen on {host}:{port}: {reason}; use another --host or --port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
