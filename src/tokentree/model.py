"""`Model`, and the ways to get one."""

import os
from pathlib import Path
from typing import Any

from .aio import AsyncModel
from .backends.loading import check_counts, extra, open_model, wrap_transformers
from .engine.engine import Engine
from .sync import SyncModel


class Model(SyncModel):
    """A language model. Calls from several threads are safe, and share forward passes.

    `docs/reference.md` lists the keyword options.
    """

    @property
    def aio(self) -> AsyncModel:
        """The same methods for asyncio."""
        return AsyncModel(self, self._engine.wake)


def load(
    model: str | os.PathLike[str],
    *,
    threads: int | None = None,
    context: int | None = None,
    device: str | None = None,
    dtype: object = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    draft_model: str | os.PathLike[str] | Model | None = None,
    cache_mb: int | None = None,
    backend: str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    cache_dir_mb: int = 8192,
) -> Model:
    """Load a hub id or folder on transformers, or a GGUF file or `org/repo:QUANT` on llama.cpp.

    `draft_model` is a small model with the same vocabulary. `cache_mb` is the memory for earlier prompts.
    `backend` names a registered back end, in place of the one that `model` suggests. With `cache_dir`, a GGUF
    model keeps long prompts there for its next start.
    """
    common: dict[str, Any] = {"threads": threads, "device": device, "trust_remote_code": trust_remote_code}
    common["cache_mb"] = cache_mb
    opened = open_model(
        model,
        backend=backend,
        context=context,
        dtype=dtype,
        revision=revision,
        cache_dir=cache_dir,
        cache_dir_mb=cache_dir_mb,
        **common,
    )
    engine = Engine(*opened, name=Path(model).name if os.path.exists(model) else os.fspath(model))
    if draft_model is not None:
        draft = draft_model if isinstance(draft_model, Model) else load(draft_model, **common)
        engine.draft_with(draft._engine, owned=draft is not draft_model)
    return Model(engine)


def from_transformers(
    model: Any, tokenizer: Any, *, context: int | None = None, cache_mb: int | None = None
) -> Model:
    """Use a model that is already loaded. It is left unchanged, so its weights are not prepacked."""
    opened = wrap_transformers(model, tokenizer, context, cache_mb)
    return Model(Engine(*opened, name=model.name_or_path or "model"))


def connect(
    url: str | None = None,
    model: str | None = None,
    api_key: str | None = None,
    tokenizer: Any = None,
    *,
    concurrency: int = 16,
    bias_limit: int = 300,
    timeout: float = 600.0,
    max_retries: int = 2,
) -> Model:
    """Use a model on vLLM, llama-server or any API like OpenAI's. Nothing is sent before the first call.

    `url` and `api_key` default to `OPENAI_BASE_URL` and `OPENAI_API_KEY`.
    """
    check_counts(concurrency=concurrency, bias_limit=bias_limit)
    with extra("remote"):
        from .remote import Client, RemoteEngine
    return Model(
        RemoteEngine(Client(url, api_key, concurrency, timeout, max_retries), model, tokenizer, bias_limit)
    )
