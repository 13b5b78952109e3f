"""The routes that tokenise, count tokens or render a chat. They make no forward pass."""

import json
from abc import abstractmethod
from typing import Generic, TypeVar

from pydantic import Field

from ..engine.decoding.plan import prompt_tokens
from ..tokenizer.tokenizer import Tokenizer
from .chat import ChatRequest
from .exchange import Emit, Exchange
from .fields import Body, Ids, Objects
from .limits import MAX_TEXT, check_text
from .messages import MessagesRequest
from .responses import ResponsesRequest
from .service import Service
from .wire import Json, Rejection

Asked = TypeVar("Asked", bound=Body)


class TokenizeRequest(ChatRequest):
    content: str | None = Field(default=None, description="As in llama-server.")
    prompt: str | None = Field(default=None, description="As in vLLM.")
    messages: Objects | None = Field(default=None, min_length=1)  # type: ignore[assignment]
    add_special: bool | None = Field(default=None, description="Whether to add BOS. By default, only to a prompt.")
    add_special_tokens: bool | None = None  # type: ignore[assignment]
    parse_special: bool = True
    with_pieces: bool = False
    return_token_strs: bool = False


class DetokenizeRequest(Body):
    tokens: Ids


class _Lookup(Exchange[Json], Generic[Asked]):
    def __init__(self, service: Service, request: Asked) -> None:
        super().__init__(service)
        self.request = request
        self._answer_body: Json = {}

    @abstractmethod
    def look_up(self, tokenizer: Tokenizer) -> Json: ...

    def prepare(self) -> None:
        self.request.check_unknown()
        if not (tokenizer := self.service.model.tokenizer):
            raise Rejection(400, "this route needs a local model, vLLM or llama-server; a hosted API has no tokens")
        self._answer_body = self.look_up(tokenizer)

    async def run(self, emit: Emit) -> Json:
        return self._answer_body

    def whole(self, result: Json) -> Json:
        return result

    def chat_tokens(
        self, tokenizer: Tokenizer, request: ChatRequest | MessagesRequest | ResponsesRequest
    ) -> list[int]:
        messages = request.chat()
        keywords = self.service.with_defaults(request.keywords(self.service.model))
        check_text(json.dumps([messages, keywords], ensure_ascii=False), "messages")
        return prompt_tokens(tokenizer, messages, **{"think": "auto"} | keywords)


class Tokenize(_Lookup[TokenizeRequest]):
    def look_up(self, tokenizer: Tokenizer) -> Json:
        request = self.request
        if [request.content, request.prompt, request.messages].count(None) != 2:
            raise Rejection(400, "give one of content, prompt and messages", "content")
        tokens = self.chat_tokens(tokenizer, request) if request.messages else self._text_tokens(tokenizer)
        answer: Json = {"tokens": tokens, "count": len(tokens), "max_model_len": self.service.model.context}
        if request.with_pieces:
            distinct = list(set(tokens))
            pieces = zip(distinct, _pieces(tokenizer, distinct), strict=True)
            entries = {token: {"id": token, "piece": _text_or_bytes(piece)} for token, piece in pieces}
            answer["tokens"] = [entries[token] for token in tokens]
        if request.return_token_strs:
            answer["token_strs"] = [piece.decode(errors="backslashreplace") for piece in _pieces(tokenizer, tokens)]
        return answer

    def _text_tokens(self, tokenizer: Tokenizer) -> list[int]:
        request = self.request
        text = request.content or request.prompt or ""
        check_text(text, "prompt" if request.prompt else "content")
        tokens = self.service.model.tokenize(text)
        if not request.parse_special and tokenizer.special_pattern.search(text):
            tokens = tokenizer.continuation(text.encode())
        wishes = request.add_special, request.add_special_tokens, request.prompt is not None
        return tokenizer.with_prefix(tokens) if next(wish for wish in wishes if wish is not None) else tokens


class Detokenize(_Lookup[DetokenizeRequest]):
    def look_up(self, tokenizer: Tokenizer) -> Json:
        tokenizer.vocabulary.check(self.request.tokens, "tokens")
        pieces = _pieces(tokenizer, self.request.tokens)
        if sum(map(len, pieces)) > MAX_TEXT:
            raise Rejection(400, f"the text is over this server's limit of {MAX_TEXT >> 20} MB", "tokens")
        text = b"".join(pieces).decode(errors="replace")
        return {"content": text, "prompt": text}


class ApplyTemplate(_Lookup[ChatRequest]):
    def look_up(self, tokenizer: Tokenizer) -> Json:
        pieces = _pieces(tokenizer, self.chat_tokens(tokenizer, self.request))
        return {"prompt": b"".join(pieces).decode(errors="replace")}


class InputTokens(_Lookup[ResponsesRequest]):
    def look_up(self, tokenizer: Tokenizer) -> Json:
        return {"object": "response.input_tokens", "input_tokens": len(self.chat_tokens(tokenizer, self.request))}


class CountTokens(_Lookup[MessagesRequest]):
    def look_up(self, tokenizer: Tokenizer) -> Json:
        return {"input_tokens": len(self.chat_tokens(tokenizer, self.request))}


def _pieces(tokenizer: Tokenizer, tokens: list[int]) -> list[bytes]:
    """A special token's piece is its name."""
    vocabulary = tokenizer.vocabulary
    names = {token: name.encode() for name, token in vocabulary.specials.items()}
    return [vocabulary.pieces[token] or names.get(token, b"") for token in tokens]


def _text_or_bytes(piece: bytes) -> str | list[int]:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return list(piece)
