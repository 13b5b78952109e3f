"""Output as a string of symbols: one character for each byte, and one for each special token.

Markers may be text, special tokens or both. As symbols they are all found by plain string search, and text that
merely spells a special token's name never passes for it.
"""

import re

from ...tokenizer.tokenizer import Tokenizer
from ...tokenizer.vocabulary import Vocabulary

SPECIAL = re.compile("([^\0-\xff])")
WHITESPACE = " \t\r\n"


def of_token(vocabulary: Vocabulary, token: int) -> str:
    return of_piece(token, vocabulary.pieces[token])


def of_piece(token: int, piece: bytes) -> str:
    return piece.decode("latin-1") or chr(256 + token)


def of_text(text: str) -> str:
    return text.encode().decode("latin-1")


def of_markup(tokenizer: Tokenizer, text: str) -> str:
    """For a template's own text, where the name of a special token stands for the token."""
    specials = tokenizer.vocabulary.specials
    parts = tokenizer.special_pattern.split(text)
    return "".join(chr(256 + specials[part]) if at % 2 else of_text(part) for at, part in enumerate(parts))


def special_token(symbol: str) -> int | None:
    return ord(symbol) - 256 if symbol > "\xff" else None


def to_bytes(symbols: str) -> bytes:
    """Special tokens are left out."""
    return symbols.encode("latin-1", errors="ignore")


def to_tokens(tokenizer: Tokenizer, symbols: str) -> list[int]:
    tokens = []
    for at, part in enumerate(SPECIAL.split(symbols)):
        tokens += [ord(part) - 256] if at % 2 else tokenizer.continuation(to_bytes(part))
    return tokens
