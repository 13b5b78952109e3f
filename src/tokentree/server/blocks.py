"""A reply as blocks of reasoning, text and tool calls, which is how Responses and Messages give it."""

import json
import secrets
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from .. import Chunk, Completion, PartialCall, Prompt, TokenLogprob
from .call import Call
from .conversation import ConversationBody
from .generating import Generating, Samples
from .wire import Json, Rejection


@dataclass
class Block:
    kind: str
    text: str = ""
    """For a tool call, its arguments' JSON."""
    call: PartialCall | None = None
    index: int = 0
    """Its place in a stream."""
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

    def __init__(self, call: Call, request: ConversationBody) -> None:
        super().__init__(call, request)
        self.blocks: list[Block] = []

    @abstractmethod
    def block_start(self, block: Block) -> Iterable[Json]: ...

    @abstractmethod
    def block_delta(self, block: Block, chunk: Chunk) -> Json: ...

    @abstractmethod
    def block_end(self, block: Block) -> Iterable[Json]: ...

    @abstractmethod
    def closing(self, sample: Completion) -> Iterable[Json]: ...

    def read(self, keywords: Json) -> tuple[list[Prompt], Json]:
        if keywords.get("n", 1) != 1 or keywords.get("trace"):
            raise Rejection(400, "this route has no place for n or trace; use /v1/chat/completions")
        return [self.request.chat()], {"think": "auto"} | self.call.with_defaults(keywords)

    def events(self, chunk: Chunk) -> Iterator[Json]:
        last = self.blocks[-1] if self.blocks else None
        if not last or (last.kind, last.call) != (chunk.kind, chunk.call):
            if last:
                yield from self.block_end(last)
            last = Block(chunk.kind, call=chunk.call, index=len(self.blocks))
            self.blocks.append(last)
            yield from self.block_start(last)
        if chunk.text:
            last.text += chunk.text
            last.logprobs += chunk.logprobs
            yield self.block_delta(last, chunk)

    def last_events(self, result: Samples) -> Iterator[Json]:
        if self.blocks:
            last = self.blocks[-1]
            last.cut = _is_cut(last, result[0])
            yield from self.block_end(last)
        yield from self.closing(result[0])
