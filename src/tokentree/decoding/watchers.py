"""What follows a search from outside: the stream of settled text, and the trace."""

import codecs
import os
from collections.abc import Sequence

from ..results import Chunk, Emit, Source, TokenLogprob, TraceStep
from .hypothesis import Hypothesis
from .search.protocol import Search
from .search.sampling import Sampling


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
        agreed = os.path.commonprefix([one.data(self._sent) for one in contenders])  # noqa: RUF071
        settled = min(one.settled for one in contenders)
        self.release(contenders[0], min(self._sent + len(agreed), settled))
        if self.enough and isinstance(search, Sampling) and search.alive:
            search.alive, search.finished = [], search.alive

    def finish(self, last: Hypothesis) -> None:
        self.release(last, last.size)
        self._send(self._decoder.decode(b"", final=True), "model")

    def release(self, hypothesis: Hypothesis, size: int) -> None:
        """Emit the text up to `size` bytes that has not been emitted yet."""
        if size <= self._sent:
            return
        for step in hypothesis.lineage(self._sent):
            start = step.length - len(step.piece)
            if start >= size:
                break
            if step.detail and start >= self._sent:
                self._details.append(step.detail)
            self._send(self._decoder.decode(step.piece[max(self._sent - start, 0) : size - start]), step.source)
        self._sent = size

    def _send(self, text: str, source: Source) -> None:
        if text:
            self.enough |= bool(self._emit(Chunk(text, source, self._index, tuple(self._details))))
            self._details.clear()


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
