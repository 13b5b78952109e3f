"""Text to tokens, checked to spell the text byte for byte."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ..deadline import interruptible
from ..errors import Error, InputError
from .infill import Infill
from .vocabulary import Vocabulary


class UnspellableError(InputError):
    def __init__(self, character: bytes, offset: int) -> None:
        super().__init__(
            f"this model's vocabulary cannot spell {character.decode(errors='replace')!r} "
            f"at offset {offset}; remove it or use another model"
        )
        self.character = character
        self.offset = offset


@dataclass
class Tokenizer:
    """A runtime's tokenizer, with its normalisation and dropped bytes undone."""

    vocabulary: Vocabulary
    native: Callable[[str, bool], list[int]]
    """Tokenises without adding BOS. The flag says whether the text may spell special tokens."""
    prefix: Sequence[int] = ()
    """What the model expects before any text, usually BOS."""
    template: str | None = None
    template_adds_prefix: bool = True
    roles: dict[str, str] = field(default_factory=dict)
    """Special tokens by their role, such as `eos_token`."""
    infill: Infill | None = None
    tool_template: str | None = None
    """The template named `tool_use`, where a model has one of its own for requests with tools."""

    @cached_property
    def special_pattern(self) -> re.Pattern[str]:
        names = sorted(filter(None, self.vocabulary.specials), key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, names)) or '(?!)'})")

    @cached_property
    def start(self) -> int:
        """The token to predict from where there is no other: the nearest thing to a document's start."""
        names = "<|endoftext|>", self.roles.get("bos_token", ""), self.roles.get("eos_token", "")
        known = [self.vocabulary.specials[name] for name in names if name in self.vocabulary.specials]
        return next(iter([*self.prefix, *known, *self.vocabulary.prefixes_of(b"\n"), 0]))

    def close(self) -> None:
        """Let go of the runtime's tokenizer, which keeps a GGUF file's weights loaded."""
        self.native = _closed

    def disarm(self, text: str, escape: str, where: Callable[[int, int], bool] = lambda start, end: True) -> str:
        """Put `escape` inside special tokens' names, so that `encode` keeps them as text. `where` picks by span."""
        parts, done = [], 0
        while name := self.special_pattern.search(text, done):
            parts += [text[done : name.start() + 1], escape if where(*name.span()) else ""]
            done = name.start() + 1  # Names may overlap.
        return "".join(parts) + text[done:]

    def with_prefix(self, tokens: list[int]) -> list[int]:
        return tokens if tokens[: len(self.prefix)] == list(self.prefix) else [*self.prefix, *tokens]

    def encode(self, text: str, *, escape: str = "", trims: bool = False) -> list[int]:
        """Tokenise text that may spell special tokens, as the runtime does wherever that keeps the bytes.

        `escape` is removed after special tokens are found, so a name that it interrupts stays text.
        `trims` lets special tokens swallow the whitespace beside them, as some chat formats expect.
        """
        parts = self.special_pattern.split(text)
        specials = [self.vocabulary.specials[name] for name in parts[1::2]]
        runs: list[list[int]] = [[]]
        for token in interruptible(self.native(text, True)):
            if len(runs) <= len(specials) and token == specials[len(runs) - 1]:
                runs.append([])
            else:
                runs[-1].append(token)
        tokens: list[int] = []
        offset = 0
        for at, part in enumerate(parts):
            part = part.replace(escape, "") if escape else part
            if at % 2:
                tokens.append(specials[at // 2])
            elif at // 2 < len(runs) and self._spells(runs[at // 2], part, trims):
                tokens += runs[at // 2]
            elif part:
                plain = self.native(part, False)
                tokens += plain if self._spells(plain, part, trims) else self._exact(part, offset, False)
            offset += len(part)
        return tokens

    def continuation(self, data: bytes, *, lossy: bool = False) -> list[int]:
        """Tokenise bytes that follow other text: no special tokens, and no SentencePiece dummy space.

        The bytes may begin or end inside a character. `lossy` skips what cannot be spelled.
        """
        tokens: list[int] = []
        offset = 0
        for at, part in enumerate(re.split("([\udc80-\udcff]+)", data.decode(errors="surrogateescape"))):
            if at % 2:
                tokens += self._bytewise(part.encode(errors="surrogateescape"), offset, lossy)
            elif part:
                tokens += self._exact(part, offset, lossy)
            offset += len(part)
        return tokens

    def _spells(self, tokens: list[int], text: str, trims: bool) -> bool:
        if not self._is_text(tokens):
            return False
        spelled, data = self.vocabulary.spell(tokens), text.encode()
        return spelled.strip() == data.strip() if trims else spelled in (data, b" " + data if data else data)

    def _is_text(self, tokens: list[int]) -> bool:
        pieces = self.vocabulary.pieces
        return max(tokens, default=0) < len(pieces) and all(map(pieces.__getitem__, tokens))

    def _exact(self, text: str, offset: int, lossy: bool) -> list[int]:
        data = text.encode()
        # A dummy space goes to the lead, whose tokens are then dropped.
        for lead in "", "\n", "0":
            tokens = self.native(lead + text, False)
            if not self._is_text(tokens):
                break
            extra = len(self.vocabulary.spell(tokens)) - len(data)
            while lead and extra > 0:
                extra -= len(self.vocabulary.pieces[tokens.pop(0)])
            if self.vocabulary.spell(tokens) == data:
                return tokens
        if len(text) == 1:
            return self._bytewise(data, offset, lossy)
        # The tokenizer changes something here. Halve, between words if possible, to isolate it.
        cut = text.rfind(" ", len(text) // 4 + 1, len(text) // 2 + 1)
        cut = cut if cut > 0 else len(text) // 2
        return self._exact(text[:cut], offset, lossy) + self._exact(text[cut:], offset + cut, lossy)

    def _bytewise(self, data: bytes, offset: int, lossy: bool) -> list[int]:
        tokens: list[int] = []
        rest = data
        while rest:
            found = self.vocabulary.prefixes_of(rest)[-1:]
            if not found and not lossy:
                raise UnspellableError(data, offset)
            tokens += found
            rest = rest[len(self.vocabulary.spell(found)) or 1 :]
        return tokens


def _closed(text: str, special: bool) -> list[int]:
    raise Error("the model is closed; load it again")
