"""A transformers tokenizer as bytes."""

import re
import threading
from typing import Any

from ..errors import LoadError
from .infill import Infill
from .tokenizer import Tokenizer
from .vocabulary import Vocabulary, controls, placeholders

# Byte-level vocabularies write printable bytes as themselves, and number the others from U+0100.
_PRINTABLE = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_TO_BYTE = dict(enumerate((byte for byte in range(256) if byte not in _PRINTABLE), 0x100))
_FALLBACK_BYTE = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_MEDIA_SETTING = re.compile(r"(image|audio|video|vision|[be]o[ia])\w*_token_(id|index)")


def read_tokenizer(source: Any, width: int, generation: Any = None, config: Any = None) -> Tokenizer:
    """`width` is the number of logits. The model's two configurations name its end and forbidden tokens."""
    lock = threading.Lock()  # The call below sets a flag on the tokenizer.

    def native(text: str, special: bool) -> list[int]:
        with lock:
            return list(
                source.encode(text, add_special_tokens=False, split_special_tokens=not special, verbose=False)
            )

    names = source.get_vocab()
    added = source.added_tokens_decoder
    specials = {token.content: at for at, token in added.items() if token.special and at < width}
    specials.update({name: names[name] for name in source.all_special_tokens if names.get(name, width) < width})
    specials.update(controls({token.content: at for at, token in added.items() if at < width}))
    infill = Infill.find({name: token for name, token in names.items() if token < width})
    specials.update(infill.names if infill else {})
    byte_level = "Ġ" in names and "▁" not in names
    pieces = [b""] * width
    for name, token in names.items():
        if token < width and name not in specials:
            pieces[token] = piece(name, byte_level, token in added)
    media = [value for name, value in vars(config).items() if _MEDIA_SETTING.fullmatch(name)] if config else []
    vocabulary = Vocabulary(
        pieces,
        specials,
        ends=_ids(getattr(generation, "eos_token_id", None)) + _ids(source.eos_token_id),
        forbidden=_ids(getattr(generation, "suppress_tokens", None))
        + [ids[0] for ids in getattr(generation, "bad_words_ids", None) or () if len(ids) == 1]
        + placeholders({token.content: at for at, token in added.items()})
        + [token for token in media if isinstance(token, int)],
    )
    probe = native("a b", False)
    if any(token >= width for token in probe) or vocabulary.spell(probe).lstrip() != b"a b":
        raise LoadError("the tokenizer is missing, or is neither byte-level BPE nor SentencePiece")
    wrapped = source.encode("a b")
    templates = (
        source.chat_template if isinstance(source.chat_template, dict) else {"default": source.chat_template}
    )
    return Tokenizer(
        vocabulary,
        native,
        prefix=wrapped[: wrapped.index(probe[0])] if probe[0] in wrapped else [],
        template=templates.get("default"),
        tool_template=templates.get("tool_use"),
        roles={role: name for role, name in source.special_tokens_map.items() if isinstance(name, str)},
        infill=infill,
    )


def piece(name: str, byte_level: bool, added: bool) -> bytes:
    if byte_level:
        return name.encode() if added else name.translate(_TO_BYTE).encode("latin-1", errors="ignore")
    if byte := _FALLBACK_BYTE.fullmatch(name):
        return bytes.fromhex(byte[1])
    return name.replace("▁", " ").encode()


def _ids(value: Any) -> list[int]:
    return [value] if isinstance(value, int) else list(value or ())
