"""What one request asks of a reply with sections: which come in what order, and under which rules."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any

from ...chat.replies import symbols as sym
from ...chat.replies.formats import CallStyle
from ...chat.replies.parser import CallParser
from ...chat.replies.reader import Exits, Reader, Section, Segment, SegmentKind, exits, of_kind
from ...chat.replies.reasoning import reply_format_of
from ...constraints.arguments import Check
from ...constraints.protocol import Constraint
from ...results import PartialCall, ToolCall
from ...tokenizer.tokenizer import Tokenizer


@dataclass
class ReplySpec:
    tokenizer: Tokenizer
    prompt: list[int]
    section: Section
    """Where the prompt leaves the reply."""
    budget: float
    """The most tokens to think for."""
    answer: Sequence[Constraint]
    constrained: bool
    """Whether `answer` has more than bans, so that the answer must start at a known place."""
    names: Mapping[int, bytes]
    """The special tokens that show in the text."""
    begun: str = ""
    """Text that starts the answer, and is no part of the output."""
    heals: bool = False
    styles: Sequence[CallStyle] = ()
    schemas: Mapping[str, Any] = field(default_factory=dict)
    """The parameters of every tool whose calls are looked for, be they allowed or not."""
    calls: Constraint | None = None
    """The grammar of calls, where they are allowed. If they must come in place of an answer, it starts there."""
    required: bool = False
    checks: Mapping[str, Check] = field(default_factory=dict)
    ordered_calls: Constraint | None = None
    """As `calls`, but with keys in the schema's order, to draft from."""

    def __post_init__(self) -> None:
        self.vocabulary = self.tokenizer.vocabulary
        self.name = "tools" if self.schemas else "think"
        self.must_go_on = bool(self.constrained or self.required or self.begun)
        self.encode = cache(partial(sym.of_markup, self.tokenizer))
        self.format = reply_format_of(self.tokenizer)
        self.exits = exits(self.format, self.styles, list(self.schemas), self.encode)
        self._containing: dict[Exits, list[int]] = {}
        self.close = self.encode(self.format.close)
        self.tokenizer.continuation(self.begun.encode())  # Text that cannot be spelled fails before any work.

    def completing(self, reader: Reader, owed: bytes) -> list[int]:
        """The tokens that would complete a marker after what `reader` holds, and some that would not."""
        vocabulary = self.vocabulary
        if owed:
            return list(vocabulary.starting_with(owed, longer=True).tolist())
        markers = self.exits["reasoning" if reader.thinking else reader.section]
        if markers not in self._containing:
            self._containing[markers] = [token for one in markers.targets for token in self._holding(one)]
        tokens = set(self._containing[markers])
        for start in range(len(reader.held)):
            for rest in markers.remainders(reader.held[start:]):
                if not sym.SPECIAL.search(rest):
                    tokens.update(vocabulary.starting_with(sym.to_bytes(rest)).tolist())
        return list(tokens)

    def _holding(self, marker: str) -> list[int]:
        if (special := sym.special_token(marker[-1])) is not None:
            return [special]
        fits = len(marker) <= self.vocabulary.longest and not sym.SPECIAL.search(marker)
        return self.vocabulary.containing(sym.to_bytes(marker)) if fits else []

    def data(self, parts: Sequence[Segment], kind: SegmentKind) -> bytes:
        """The bytes of the parts of one kind."""
        symbols = of_kind(parts, kind)
        return sym.to_bytes(symbols.translate(self._shown) if self.names else symbols)

    @cached_property
    def _shown(self) -> dict[int, str]:
        return {256 + token: name.decode("latin-1") for token, name in self.names.items()}

    def parser(self) -> CallParser:
        return CallParser(self.styles, self.schemas, self.encode)

    def call_id(self, sample: int, index: int) -> str:
        """It differs from turn to turn, and repeats when a request does."""
        return f"call_{hashlib.sha256(f'{self._digest} {sample} {index}'.encode()).hexdigest()[:24]}"

    @cached_property
    def _digest(self) -> str:
        return hashlib.sha256(str(self.prompt).encode()).hexdigest()

    def read_calls(
        self, parts: Sequence[Segment], sample: int, *, ended: bool
    ) -> tuple[list[ToolCall], PartialCall | None]:
        """The finished calls, and the one that was cut short."""
        if not (symbols := of_kind(parts, "tool_call")):
            return [], None
        parser = self.parser()
        parser.feed(symbols, final=ended)
        calls: list[ToolCall] = []
        for index, call in enumerate(parser.calls):
            identifier = self.call_id(sample, index)
            check = None if ended else self.checks.get(call.name)
            if not call.complete or (check and check(call.arguments)):
                return calls, PartialCall(call.name, identifier, index, call.arguments)
            calls.append(ToolCall(call.name, json.loads(call.arguments), identifier))
        return calls, None
