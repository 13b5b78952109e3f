"""A reply as blocks of reasoning, text and tool calls, which is how Responses and Messages give it."""

import json
import secrets
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from .. import Chunk, Completion, PartialCall, Prompt, TokenLogprob
from .conversation import ConversationBody
from .generating import Generating, Samples
from .service import Service
from .wire import Json, Rejection


@dataclass
class Block:
    kind: str
    text: str = ""
    """For a tool call, its arguments' JSON."""
    call: PartialCall | None = None
    cut: bool = False
    logprobs: list[TokenLogprob] = field(default_factory=list)
    id: str = field(default_factory=lambda: secrets.token_hex(12))


def blocks_of(sample: Completion) -> list[Block]:
    blocks = [Block("reasoning", sample.reasoning)] if sample.reasoning else []
    if sample.text:
        blocks.append(Block("text", sample.text, logprobs=sample.logprobs or []))
    for index, call in enumerate(sample.tool_calls):
        arguments = json.dumps(call.arguments, ensure_ascii=False)
        blocks.append(Block("tool_call", arguments, PartialCall(call.name, call.id, index)))
    if sample.cut_call:
        blocks.append(Block("tool_call", sample.cut_call.text, sample.cut_call))
    if blocks:
        blocks[-1].cut = _is_cut(blocks[-1], sample)
    return blocks


def _is_cut(last: Block, sample: Completion) -> bool:
    return bool(sample.cut_call) if last.call else sample.finish_reason == "length"


class InBlocks(Generating):
    """Turns chunks into the start, growth and end of each block. A route gives the events for those."""

    names_events = True

    def __init__(self, service: Service, request: ConversationBody) -> None:
        super().__init__(service, request)
        self.blocks: list[Block] = []
        self._is_open = False

    @abstractmethod
    def opening(self) -> Iterable[Json]: ...

    @abstractmethod
    def block_start(self, index: int, block: Block) -> Iterable[Json]: ...

    @abstractmethod
    def block_delta(self, index: int, block: Block, chunk: Chunk) -> Json: ...

    @abstractmethod
    def block_end(self, index: int, block: Block) -> Iterable[Json]: ...

    @abstractmethod
    def closing(self, sample: Completion) -> Iterable[Json]: ...

    @abstractmethod
    def ping(self) -> Json: ...

    def waiting_events(self) -> Iterator[Json]:
        yield from self._opened()
        yield self.ping()

    def _opened(self) -> Iterable[Json]:
        was_open, self._is_open = self._is_open, True
        return () if was_open else self.opening()

    def read_prompts(self) -> list[Prompt]:
        return [self.request.chat()]

    def read_keywords(self) -> Json:
        keywords = self.service.with_defaults(super().read_keywords())
        if keywords.get("n", 1) != 1 or keywords.get("trace"):
            raise Rejection(400, "this route has no place for n or trace; use /v1/chat/completions")
        return {"think": "auto"} | keywords

    def events(self, chunk: Chunk) -> Iterator[Json]:
        last = self.blocks[-1] if self.blocks else None
        if not last or (last.kind, last.call) != (chunk.kind, chunk.call):
            yield from self.block_end(len(self.blocks) - 1, last) if last else self._opened()
            last = Block(chunk.kind, call=chunk.call)
            self.blocks.append(last)
            yield from self.block_start(len(self.blocks) - 1, last)
        if chunk.text:
            last.text += chunk.text
            last.logprobs += chunk.logprobs
            yield self.block_delta(len(self.blocks) - 1, last, chunk)

    def last_events(self, result: Samples) -> Iterator[Json]:
        if self.blocks:
            last = self.blocks[-1]
            last.cut = _is_cut(last, result[0])
            yield from self.block_end(len(self.blocks) - 1, last)
        else:
            yield from self._opened()
        yield from self.closing(result[0])
