"""The three kinds of prompt, as tokens."""

from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any, cast

import numpy as np

from ..deadline import check_deadline, interruptible
from ..errors import ContextError, InputError, utf8
from ..options import Prompt
from ..tokenizer.tokenizer import Tokenizer
from .messages import Encoded, Turn, encode_turn, unused_characters
from .template import Filled, interleave

_SLICE = 1 << 15  # Characters that are counted at a time.
_REPLY = Turn()


def encode_prompt(
    tokenizer: Tokenizer,
    prompt: Prompt,
    context: int,
    template_args: Mapping[str, Any] = {},
    suffix: str | None = None,
    turn: Turn = _REPLY,
) -> Encoded:
    """Only chat messages have a reply to shape, so other prompts pay no heed to `turn`."""
    check_deadline()
    if isinstance(prompt, np.ndarray):
        prompt = prompt.tolist()
    if not isinstance(prompt, str | list | tuple):
        raise InputError(
            f"a prompt is a string, a list of chat messages or a list of token ids, not {type(prompt).__name__}"
        )
    is_chat = bool(prompt) and isinstance(prompt[0], Mapping)
    if template_args and not is_chat:
        raise InputError("template_args apply to chat messages; pass a list of messages as the prompt")
    if not turn.add_generation_prompt and not is_chat:
        raise InputError("add_generation_prompt applies to chat messages; pass a list of messages as the prompt")
    if suffix is not None and not isinstance(prompt, str):
        raise InputError("suffix needs a string prompt: the text before the cursor")
    if isinstance(prompt, str):
        check_size(tokenizer, len(utf8(prompt, "the prompt")) + len(suffix or ""), context)
        _check_tokens(tokenizer, context, prompt + utf8(suffix or "", "suffix").decode())
        tokens = _encode_filled(tokenizer, prompt) if isinstance(prompt, Filled) else tokenizer.encode(prompt)
        if suffix is not None:
            if not tokenizer.infill:
                raise InputError("this model has no infill tokens; leave out suffix, or use a code model that has")
            tokens = tokenizer.infill.arrange(tokens, tokenizer.continuation(utf8(suffix, "suffix")))
        tokens = tokenizer.with_prefix([*prompt.lead, *tokens] if isinstance(prompt, Filled) else tokens)
        encoded = Encoded(tokens, open_ended=True)
    elif is_chat:
        messages = cast("Sequence[Mapping[str, Any]]", prompt)
        check_size(tokenizer, sum(len(str(message)) for message in interruptible(messages)) // 10, context)
        encoded = encode_turn(tokenizer, messages, template_args, turn, partial(_check_tokens, tokenizer, context))
    else:
        encoded = Encoded(token_ids(tokenizer, prompt, "the prompt"))
    if len(encoded.tokens) >= context:
        raise too_long(len(encoded.tokens), context)
    return encoded if encoded.tokens else Encoded([tokenizer.start])


def _encode_filled(tokenizer: Tokenizer, prompt: Filled) -> list[int]:
    """A special token's name stays text if any part of it comes from a value."""
    escape, _ = unused_characters(prompt)
    origins = interleave(["t" * len(text) for text in prompt.texts], ["v" * len(value) for value in prompt.values])
    text = tokenizer.disarm(prompt, escape, where=lambda start, end: "v" in origins[start:end])
    return tokenizer.encode(text, escape=escape)


def token_ids(tokenizer: Tokenizer, values: Sequence[Any], name: str) -> list[int]:
    for value in interruptible(values):
        if not isinstance(value, Integral) or isinstance(value, bool):
            raise InputError(f"{name} is a list, so it must hold token ids or chat messages, not {value!r:.40}")
    tokens = [int(value) for value in values]
    tokenizer.vocabulary.check(tokens, name)
    return tokens


def check_size(tokenizer: Tokenizer, size: int, context: int) -> None:
    """Refuse at once a text that cannot fit however it is tokenised."""
    longest = max([tokenizer.vocabulary.longest, *map(len, tokenizer.vocabulary.specials)])
    if size > context * longest:
        raise too_long(size // longest, context, "over ")


def _check_tokens(tokenizer: Tokenizer, context: int, text: str) -> None:
    """Refuse a text that is far too long after a part of it, since tokenising the whole cannot be interrupted."""
    most = 2 * context + 64  # Each cut adds a few tokens.
    if len(text) <= max(most, 2 * _SLICE):
        return
    count = 0
    for start in interruptible(range(0, len(text), _SLICE), every=1):
        count += len(tokenizer.native(text[start : start + _SLICE], True))
        if count > most:
            raise too_long(count * len(text) // min(start + _SLICE, len(text)), context, "about ")


def too_long(tokens: int, context: int, roughly: str = "") -> ContextError:
    error = ContextError(
        f"the input has {roughly}{tokens:,} tokens, but the context holds {context:,}, output included; "
        "shorten it, or load the model with a larger context if it has one"
    )
    error.counts = tokens, context
    return error
