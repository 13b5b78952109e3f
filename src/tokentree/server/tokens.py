"""The routes that tokenise, count tokens or render a chat. They make no forward pass."""

import json

from pydantic import Field

from ..engine.decoding.plan import prompt_tokens
from ..tokenizer.tokenizer import Tokenizer
from .call import Call
from .chat import ChatRequest
from .fields import Body, Ids, Objects
from .limits import MAX_TEXT, check_text
from .messages import MessagesRequest
from .responses import ResponsesRequest
from .wire import Json, Rejection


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


def tokenize(call: Call, request: TokenizeRequest) -> Json:
    """The token ids of a text or a chat, as vLLM and llama-server give them."""
    tokenizer = _tokenizer(call)
    if len(request.sent("content", "prompt", "messages")) != 1:
        raise Rejection(400, "give one of content, prompt and messages", "content")
    tokens = _chat_tokens(call, request) if request.messages else _text_tokens(call, request)
    answer: Json = {"tokens": tokens, "count": len(tokens), "max_model_len": call.model.context}
    if request.with_pieces:
        distinct = list(set(tokens))
        pieces = zip(distinct, _pieces(tokenizer, distinct), strict=True)
        entries = {token: {"id": token, "piece": _text_or_bytes(piece)} for token, piece in pieces}
        answer["tokens"] = [entries[token] for token in tokens]
    if request.return_token_strs:
        answer["token_strs"] = [piece.decode(errors="backslashreplace") for piece in _pieces(tokenizer, tokens)]
    return answer


def detokenize(call: Call, request: DetokenizeRequest) -> Json:
    """The text of token ids."""
    tokenizer = _tokenizer(call)
    tokenizer.vocabulary.check(request.tokens, "tokens")
    pieces = _pieces(tokenizer, request.tokens)
    if sum(map(len, pieces)) > MAX_TEXT:
        raise Rejection(400, f"the text is over this server's limit of {MAX_TEXT >> 20} MB", "tokens")
    text = b"".join(pieces).decode(errors="replace")
    return {"content": text, "prompt": text}


def apply_template(call: Call, request: ChatRequest) -> Json:
    """A chat as the text that the model would read."""
    return {"prompt": b"".join(_pieces(_tokenizer(call), _chat_tokens(call, request))).decode(errors="replace")}


def input_tokens(call: Call, request: ResponsesRequest) -> Json:
    """Count the prompt of a Responses request."""
    return {"object": "response.input_tokens", "input_tokens": len(_chat_tokens(call, request))}


def count_tokens(call: Call, request: MessagesRequest) -> Json:
    """Count the prompt of a Messages request."""
    return {"input_tokens": len(_chat_tokens(call, request))}


def _tokenizer(call: Call) -> Tokenizer:
    if not call.model.tokenizer:
        raise Rejection(400, "this route needs a local model, vLLM or llama-server; a hosted API has no tokens")
    return call.model.tokenizer


def _chat_tokens(call: Call, request: ChatRequest | MessagesRequest | ResponsesRequest) -> list[int]:
    tokenizer, messages = _tokenizer(call), request.chat()
    keywords = call.with_defaults(request.keywords(call.model))
    check_text(json.dumps([messages, keywords], ensure_ascii=False), "messages")
    return prompt_tokens(tokenizer, messages, **{"think": "auto"} | keywords)


def _text_tokens(call: Call, request: TokenizeRequest) -> list[int]:
    tokenizer, text = _tokenizer(call), request.content or request.prompt or ""
    check_text(text, "prompt" if request.prompt else "content")
    tokens = call.model.tokenize(text)
    if not request.parse_special and tokenizer.special_pattern.search(text):
        tokens = tokenizer.continuation(text.encode())
    wishes = request.add_special, request.add_special_tokens, request.prompt is not None
    return tokenizer.with_prefix(tokens) if next(wish for wish in wishes if wish is not None) else tokens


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
