"""The tokenizer inside a GGUF file."""

import ctypes

import llama_cpp as lib

from ...errors import LoadError
from ...tokenizer.infill import Infill
from ...tokenizer.tokenizer import Tokenizer
from ...tokenizer.vocabulary import Vocabulary, controls, placeholders
from .native import Weights


def read_tokenizer(weights: Weights) -> Tokenizer:
    vocab = weights.vocab
    if lib.llama_vocab_type(vocab) in (lib.LLAMA_VOCAB_TYPE_NONE, lib.LLAMA_VOCAB_TYPE_WPM):
        raise LoadError("this GGUF file has no tokenizer that keeps text as it is; use a text-generation model")

    def name(token: int) -> str:
        return str(lib.llama_vocab_get_text(vocab, token).decode(errors="replace"))

    def native(text: str, special: bool) -> list[int]:
        data = text.encode()
        tokens = (lib.llama_token * (3 * len(data) + 8))()  # A space may become the three bytes of "▁".
        count = lib.llama_tokenize(weights.vocab, data, len(data), tokens, len(tokens), False, special)
        return list(tokens[: max(count, 0)])

    def template(variant: bytes | None) -> str | None:
        source = lib.llama_model_chat_template(weights.model, variant)
        return source.decode(errors="replace") if source else None

    names = {name(token): token for token in range(lib.llama_vocab_n_tokens(vocab))}
    stated = lib.llama_vocab_fim_pre(vocab), lib.llama_vocab_fim_suf(vocab), lib.llama_vocab_fim_mid(vocab)
    infill = Infill.find(names, stated)
    specials = dict(infill.names) if infill else {}
    added = lib.LLAMA_TOKEN_ATTR_CONTROL | lib.LLAMA_TOKEN_ATTR_USER_DEFINED
    # llama.cpp turns some markers into text, such as gpt-oss's, so that its own parsers can see them.
    markers = {token for token in controls(names).values() if lib.llama_vocab_get_attr(vocab, token) & added}
    markers.update(specials.values())
    pieces, ends = [], []
    buffer = ctypes.create_string_buffer(1 << 16)
    for token in range(lib.llama_vocab_n_tokens(vocab)):
        size = lib.llama_token_to_piece(vocab, token, buffer, len(buffer), 0, False)
        if lib.llama_vocab_is_eog(vocab, token):
            ends.append(token)
        if token in markers or token in ends[-1:]:
            size = 0
        pieces.append(ctypes.string_at(buffer, max(size, 0)))
        if not size and not lib.llama_vocab_get_attr(vocab, token) & lib.LLAMA_TOKEN_ATTR_UNUSED:
            specials[name(token)] = token
    count = ctypes.c_int32()
    suppressed = lib.llama_vocab_get_suppress_tokens(vocab, ctypes.byref(count))
    roles = {"bos_token": lib.llama_vocab_bos(vocab), "eos_token": lib.llama_vocab_eos(vocab)}
    forbidden = [token for token in placeholders(names) if lib.llama_vocab_get_attr(vocab, token) & added]
    return Tokenizer(
        Vocabulary(pieces, specials, ends, forbidden + (suppressed[: count.value] if count.value else [])),
        native,
        prefix=[roles["bos_token"]] if lib.llama_vocab_get_add_bos(vocab) and roles["bos_token"] >= 0 else [],
        template=template(None),
        tool_template=template(b"tool_use"),
        template_adds_prefix=False,
        roles={role: name(token) for role, token in roles.items() if token >= 0},
        infill=infill,
    )
