"""Log-probabilities in JSON, where a token may be only a piece of a character."""

import codecs
from collections.abc import Sequence

from .. import TokenLogprob, TraceStep
from .wire import Json


def finite(logprob: float) -> float:
    """JSON has no infinity. OpenAI writes this in its place."""
    return logprob if logprob > -9999 else -9999.0


def entry(token: TokenLogprob) -> Json:
    return {"token": _escaped(token.bytes), "logprob": finite(token.logprob), "bytes": list(token.bytes)}


def entries(tokens: Sequence[TokenLogprob]) -> list[Json]:
    """The shape of the chat and Responses routes."""
    return [entry(token) | {"top_logprobs": [entry(top) for top in token.top]} for token in tokens]


def trace_step(step: TraceStep) -> Json:
    return step.plain() | {
        "pieces": [_escaped(piece) for piece in step.pieces],
        "bytes": [list(piece) for piece in step.pieces],
        "weights": [finite(weight) for weight in step.weights],
    }


class Columns:
    """The shape of `/v1/completions`, for one choice, whole or chunk by chunk."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._characters = 0

    def __call__(self, tokens: Sequence[TokenLogprob]) -> Json:
        return {
            "tokens": [_name(token.bytes) for token in tokens],
            "token_logprobs": [finite(token.logprob) for token in tokens],
            "top_logprobs": [
                {_name(top.bytes): finite(top.logprob) for top in reversed(token.top)} for token in tokens
            ],
            "text_offset": [self._offset(token.bytes) for token in tokens],
        }

    def _offset(self, piece: bytes) -> int:
        """The position of the character that holds the piece's first byte."""
        self._characters += len(self._decoder.decode(piece[:1]))
        unfinished = bool(self._decoder.getstate()[0])
        offset = self._characters - 1 if piece and not unfinished else self._characters
        self._characters += len(self._decoder.decode(piece[1:]))
        return offset


def _escaped(piece: bytes) -> str:
    return piece.decode(errors="backslashreplace")


def _name(piece: bytes) -> str:
    """This shape has no field for the bytes, so OpenAI spells them out in the token's name."""
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in piece)
