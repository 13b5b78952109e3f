"""Where a remote model's tokens come from: the caller, the hub, tiktoken, or the server's tokenize route."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from ..engine.scheduling.steps import T
from ..errors import LoadError, RemoteError
from ..tokenizer.pretrained import piece, read_tokenizer
from ..tokenizer.tokenizer import Tokenizer
from ..tokenizer.vocabulary import Vocabulary
from .client import Client, Json

Speller = Callable[[str], list[tuple[int, bytes]]]
"""The tokens with which a model would begin an answer, and their bytes."""
PROBE = "Naïve  test, 12345:\n\tdef f(x): return 北京"


def open_tokenizer(source: Any) -> Tokenizer:
    """From a tiktoken encoding or its name, or a transformers tokenizer, its hub id or its folder."""
    if isinstance(source, Tokenizer):
        return source
    import tiktoken

    try:
        if isinstance(source, str) and source in tiktoken.list_encoding_names():
            source = tiktoken.get_encoding(source)
        if isinstance(source, tiktoken.Encoding):
            return _from_tiktoken(source)
        generation = None
        if isinstance(source, str | os.PathLike):
            import transformers

            with suppress(OSError):
                generation = transformers.GenerationConfig.from_pretrained(source)
            source = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        return read_tokenizer(source, max(source.get_vocab().values()) + 1, generation)
    except Exception as error:  # The hub, tiktoken's download and each file format have errors of their own.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise LoadError(
            f"cannot load the tokenizer {source!r:.80}: {cause} (give a hub id, a folder or a tiktoken name)"
        ) from error


def tiktoken_for(model: str) -> Tokenizer | None:
    import tiktoken

    with suppress(KeyError, LoadError):  # tiktoken downloads its tables. Without them other means remain.
        return open_tokenizer(tiktoken.encoding_name_for_model(model))
    return None


def _from_tiktoken(encoding: Any) -> Tokenizer:
    """Without its special tokens, which the API does not let a request name."""
    pieces = [b""] * encoding.n_vocab
    for value in encoding.token_byte_values():
        pieces[encoding.encode_single_token(value)] = value
    return Tokenizer(Vocabulary(pieces, {}), lambda text, _: list(encoding.encode_ordinary(text)))


def speller_of(tokenizer: Tokenizer) -> Speller:
    def spell(text: str) -> list[tuple[int, bytes]]:
        tokens = tokenizer.encode(tokenizer.disarm(text, "\U0010fffd"), escape="\U0010fffd")
        return [(token, tokenizer.vocabulary.pieces[token]) for token in tokens]

    return spell


def route_speller(client: Client, model: str) -> Speller | None:
    """The tokenize route, asked in a way that vLLM and llama-server both understand."""
    plain = {"add_special_tokens": False, "parse_special": False, "with_pieces": True, "return_token_strs": True}

    @remembering
    def spell(text: str) -> list[tuple[int, bytes]]:
        answer = client.post(f"{client.root}/tokenize", {"model": model, "prompt": text, "content": text, **plain})
        if names := answer.get("token_strs"):
            byte_level = not any("▁" in name or name.startswith("<0x") for name in names)
            pieces = (piece(name, byte_level, False) for name in names)
            return list(zip(answer["tokens"], pieces, strict=True))
        return [(token["id"], bytes_of(token)) for token in answer["tokens"]]

    with suppress(RemoteError, LookupError, TypeError):
        return spell if b"".join(data for _, data in spell("a b")).lstrip() == b"a b" else None
    return None


def bytes_of(token: Json) -> bytes:
    """llama-server spells a token as text, or as numbers where that would be no whole characters."""
    return token["piece"].encode() if isinstance(token["piece"], str) else bytes(token["piece"])


def remembering(tokenize: Callable[..., list[T]]) -> Callable[..., list[T]]:
    """Makes a call to a tokenize route only once for each short text."""
    remembered = lru_cache(maxsize=4096)(tokenize)

    def call(text: str, *more: object) -> list[T]:
        return list(remembered(text, *more)) if len(text) < 1000 else tokenize(text, *more)

    return call
