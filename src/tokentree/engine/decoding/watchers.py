"""What follows a search from outside: the stream of settled text, and the trace."""

import codecs
import os
from collections.abc import Sequence

from ...chat.replies.reader import of_kind
from ...results import Chunk, Emit, Kind, PartialCall, Source, TokenLogprob, TraceStep
from ..search.protocol import Search
from ..search.sampling import Sampling
from .hypothesis import Hypothesis
from .reply_spec import ReplySpec


class Output:
    """Emits one result's text as it settles, holding back partial characters."""

    def __init__(self, index: int, emit: Emit) -> None:
        self._index = index
        self._emit = emit
        self._sent = 0
        self._details: list[TokenLogprob] = []
        self.enough = False
        """Whether the reader wants no more."""
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def __call__(self, search: Search) -> None:
        contenders = search.contenders()
        first, agreed = self._agreed(contenders)
        self.release(first, min(agreed, *(one.settled for one in contenders)))
        if self.enough and isinstance(search, Sampling) and search.alive:
            search.alive, search.finished = [], search.alive

    def _agreed(self, contenders: list[Hypothesis]) -> tuple[Hypothesis, int]:
        """A hypothesis, and how many bytes of its text all the contenders have."""
        agreed = os.path.commonprefix([one.data(self._sent) for one in contenders])  # noqa: RUF071
        return contenders[0], self._sent + len(agreed)

    def finish(self, last: Hypothesis) -> None:
        self.release(last, last.size)
        self._send(self._decoder.decode(b"", final=True), "model")

    def release(self, hypothesis: Hypothesis, size: int) -> None:
        """Emit the text up to `size` bytes that has not been emitted yet."""
        self._release_text(hypothesis, size, with_details=True)

    def _release_text(self, hypothesis: Hypothesis, size: int, *, with_details: bool) -> None:
        if size <= self._sent:
            return
        for step in hypothesis.lineage(self._sent):
            start = step.length - len(step.piece)
            if start >= size:
                break
            if with_details and step.detail and start >= self._sent:
                self._details.append(step.detail)
            self._send(self._decoder.decode(step.piece[max(self._sent - start, 0) : size - start]), step.source)
        self._sent = size

    def _send(self, text: str, source: Source, kind: Kind = "text", call: PartialCall | None = None) -> None:
        if text or call:
            self.enough |= bool(self._emit(Chunk(text, source, self._index, tuple(self._details), kind, call)))
            self._details.clear()


class SectionedOutput(Output):
    """Also emits reasoning and tool calls. Beams must agree on tokens, since equal text may follow any thought."""

    def __init__(self, index: int, emit: Emit, reply: ReplySpec) -> None:
        super().__init__(index, emit)
        self._reply = reply
        self._count = 0
        self._parts = 0
        """How many parts of token number `_count` have been emitted."""
        self._reasoning = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._parser = reply.parser()
        self._arguments: list[int] = []
        """How many characters of each call's arguments have been emitted."""

    def _agreed(self, contenders: list[Hypothesis]) -> tuple[Hypothesis, int]:
        steps = set(contenders)
        while len({step.path for step in steps}) > 1 and (count := max(step.count for step in steps)):
            steps = {step.parent if step.parent and step.count == count else step for step in steps}
        shared = steps.pop()
        return shared, shared.size

    def release(self, hypothesis: Hypothesis, size: int) -> None:
        certain = hypothesis.length - (0 if hypothesis.finish else max(hypothesis.pending, hypothesis.retract))
        steps, step = [], hypothesis
        while step.parent and step.count >= max(self._count, 1):
            steps.append(step)
            step = step.parent
        for step in reversed(steps):
            if step.length > certain:
                break
            if step.count > self._count:
                self._count, self._parts = step.count, 0
                self._details += [step.detail] if step.detail else []
            self._release_step(step, size)
        self._release_text(hypothesis, size, with_details=False)

    def _release_step(self, step: Hypothesis, size: int) -> None:
        parts, self._parts = step.parts[self._parts :], len(step.parts)
        self._send(self._reasoning.decode(self._reply.data(parts, "reasoning")), step.source, "reasoning")
        if any(kind in ("text", "tool_call") for kind, _ in parts):
            self._end_reasoning()
        self._release_text(step, min(step.length, size), with_details=False)
        if symbols := of_kind(parts, "tool_call"):
            self._parser.feed(symbols)
            self._release_calls(step.source)

    def _release_calls(self, source: Source) -> None:
        for index in range(max(len(self._arguments) - 1, 0), len(self._parser.calls)):
            call = self._parser.calls[index]
            is_new = index == len(self._arguments)
            if is_new:
                self._arguments.append(0)
            if (text := call.arguments[self._arguments[index] :]) or is_new:
                self._arguments[index] = len(call.arguments)
                which = PartialCall(call.name, self._reply.call_id(self._index, index), index)
                self._send(text, source, "tool_call", which)

    def _end_reasoning(self) -> None:
        self._send(self._reasoning.decode(b"", final=True), "model", "reasoning")

    def finish(self, last: Hypothesis) -> None:
        super().finish(last)
        self._end_reasoning()
        if last.finish == "stop" and self._arguments:
            self._parser.feed("", final=True)
            self._release_calls("model")


class Tracer:
    def __init__(self) -> None:
        self._seen: dict[Hypothesis, int] = {}
        self._steps: list[list[tuple[Hypothesis, float]]] = []

    def __call__(self, search: Search) -> None:
        fresh = [one for one in (*search.alive, *search.finished) if one not in self._seen]
        fresh.sort(key=lambda one: -one.weight)
        self._seen.update((one, at) for at, one in enumerate(fresh))
        if fresh:
            self._steps.append([(one, one.weight) for one in fresh])

    def steps(self, results: Sequence[Hypothesis]) -> list[TraceStep]:
        kept = {step for last in results for step in last.lineage()}
        return [
            TraceStep(
                tokens=[one.path.token for one, _ in row],
                pieces=[one.piece for one, _ in row],
                ancestors=[self._seen.get(one.parent or one, -1) if depth else -1 for one, _ in row],
                weights=[weight for _, weight in row],
                kept=[one in kept for one, _ in row],
            )
            for depth, row in enumerate(self._steps)
        ]
