"""Sampling on an engine: the server writes, and our rules check each token.

A token that breaks a rule ends the request, and is drawn again under the mask. That is rejection
sampling, so the text has the distribution that masking every step would give.
"""

import secrets
from collections import Counter
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from ...backends.protocol import Logits, Path
from ...decoding.hypothesis import Hypothesis
from ...decoding.plan import Plan
from ...decoding.search.protocol import Fan
from ...decoding.search.sampling import Sampling
from ...decoding.watchers import Output
from ...errors import InputError, RemoteError
from ...options import Options
from ...results import Completion, Emit, Stats
from ..client import Json
from ..driver import RemoteTask, side_by_side
from .protocol import EngineClient, Logprobs


class Steering:
    """`native` holds the fields by which the server enforces the constraint itself, if it is to."""

    def __init__(
        self, server: EngineClient, plan: Plan, native: Json | None, emit: Emit | None, task: RemoteTask
    ) -> None:
        self._server = server
        self._plan = plan
        self._rules = plan.rules if native is None else plan.rules.without(plan.format_constraint)
        self._options = options = plan.rules.options
        self._native = native
        self._emit = emit
        self._task = task
        self._seed = secrets.randbits(64) if options.seed is None else options.seed % (1 << 64)
        forbids = options.banned_tokens or (options.logit_bias and not server.takes_bias)
        self._checked = native is None and bool(plan.rules.constraints or forbids)
        """Whether the server may write a token that breaks a rule."""
        self._watches_stops = self._checked or len(options.stop) > server.max_stops
        """Whether the server is left in the dark about the stop strings."""

    def run(self) -> Completion:
        opening = self._plan.opening
        rows: dict[Path, Logits] = {}
        roots = [self._rules.root(path, owed) for path, owed in opening.roots]
        if len(roots) > 1 and not roots[0].finish:
            for root in roots:
                root.path.focus = partial(self._rules.focus, root)
            found = self._server.rows(self._task, opening.forks, self._options.logprobs or 1)
            rows = dict(zip(opening.forks, found, strict=True))
            opening.weigh(roots, rows)
        sample = partial(self._sample, roots, rows)
        lasts = side_by_side(sample, self._options.n, self._server.client.concurrency)
        means = "steered" if self._checked else "native"
        own = Stats()  # The task's statistics count what the server bills, and not what was kept.
        results = [
            self._plan.completion(last, own, index, means=means, error_bound=opening.unseen)
            for index, last in enumerate(lasts)
        ]
        self._task.count(reasoning_tokens=own.reasoning_tokens)
        results = [replace(one, stats=self._task.stats) for one in results]
        for one in results:
            if self._native and self._plan.format and one.finish_reason == "stop":
                self._plan.format.verify(one.text, self._plan.format_constraint)
        return replace(results[0], alternatives=results)

    def _sample(self, roots: list[Hypothesis], rows: dict[Path, Logits], index: int) -> Hypothesis:
        output = self._plan.output(index, self._emit or (lambda _: None))
        last = self._heal(roots, rows, index) if rows else replace(roots[0])
        refused = wary = False
        while not last.finish and not output.enough:
            if (forced := self._rules.forced(last)) is not None:
                last, refused = self._take(last, forced, {}), False
            elif (
                last.owed or refused or (wary and 2 * len(self._rules.allowed(last)) < len(self._rules.vocabulary))
            ):
                last, refused = self._masked(last, index), False
            else:
                before, last = last, self._free(last, index, output)
                refused, wary = True, last is before
            output.release(last, last.size)
        output.finish(last)
        return last

    def _heal(self, roots: list[Hypothesis], rows: dict[Path, Logits], index: int) -> Hypothesis:
        """Choose as a local model would. Where the server hid candidates, choose only the path, for it to go on."""
        search = Sampling(self._options, self._seed, index, by_byte=True)
        search.step([Fan(root, _spread(rows[root.path]), self._rules, self._rules.extend) for root in roots])
        (chosen,) = search.contenders()
        assert chosen.parent
        root, row = chosen.parent, rows[chosen.parent.path]
        candidates = self._rules.allowed(root) if self._options.temperature else [chosen.path.token]
        if row[candidates].min() == -np.inf:
            return replace(root)
        return Fan(root, row, self._rules, self._rules.extend).take(chosen.path.token)

    def _free(self, last: Hypothesis, index: int, output: Output) -> Hypothesis:
        """Follow the server until the output ends or a token breaks a rule."""
        options = self._from(last, index, masked=False)
        stream = bool(self._emit) or self._watches_stops
        steps = self._server.write(self._task, last.path.tokens(), options, self._native or {}, stream=stream)
        with closing(steps):
            for token, odds, finish in steps:
                self._task.first_token()
                if finish == "stop" and last.complete:
                    return self._rules.end(last, "stop")
                if finish and not self._checked:
                    return self._rules.end(last, "length")
                if not 0 <= token < len(self._rules.vocabulary) or not self._rules.permits(last, token):
                    break
                last = self._take(last, token, odds)
                output.release(last, last.size)
                if last.finish or output.enough:
                    break
        return last

    def _masked(self, last: Hypothesis, index: int) -> Hypothesis:
        allowed = self._rules.allowed(last)
        if not len(allowed):
            raise self._rules.dead_end(last)
        token = int(allowed[0])
        if len(allowed) > 1:
            token = self._server.draw(self._task, last.path.tokens(), self._from(last, index, masked=True), allowed)
        if token not in allowed:
            raise RemoteError(f"{self._server.name} ignored a token mask; use heal='off' and no bans or constraint")
        return self._take(last, token, {})

    def _take(self, last: Hypothesis, token: int, odds: Logprobs) -> Hypothesis:
        row = None
        if self._options.scored and token in odds:
            row = self._server.row(odds)
        elif self._options.scored:
            asking = Path(last.path.parent, last.path.token)  # Samples share their first paths.
            asking.focus = partial(list, [np.array([token])])
            (row,) = self._server.rows(self._task, [asking], (self._options.logprobs or 0) + 1)
        child = Fan(last, row, self._rules, self._rules.extend).take(token)
        if last.parent:
            last.retire()
        return child

    def _from(self, last: Hypothesis, index: int, *, masked: bool) -> Options:
        """The options for a request whose prompt takes in the output so far."""
        options = self._options
        seed = None
        if options.seed is not None:
            seed = int(np.random.default_rng([self._seed, index, last.path.length, masked]).integers(1 << 30))
        left = max(self._rules.tokens_left(last), self._plan.most_tokens - last.count)
        room = min(left, self._server.context - last.path.length)
        stop = () if self._watches_stops else options.stop
        changes = {"max_tokens": room, "seed": seed, "logit_bias": self._bias(last), "stop": stop}
        if self._plan.script:  # Bans are for the answer alone.
            changes["banned_tokens"] = ()
        return options.model_copy(update=changes)

    def _bias(self, last: Hypothesis) -> dict[int, float]:
        """The caller's biases, and the penalties for the output that a request takes for its prompt."""
        options, server = self._options, self._server
        bias = dict(options.logit_bias)
        if server.penalises_prompt or not last.count or not (options.presence_penalty or options.frequency_penalty):
            return bias
        if not server.takes_bias:
            raise InputError(
                f"while {server.name} speculates, presence and frequency penalties cannot go with healing, bans or "
                "a steered constraint; use repetition_penalty, or heal='off'"
            )
        for token, times in Counter(last.tokens()).items():
            bias[token] = bias.get(token, 0) - options.presence_penalty - options.frequency_penalty * times
        return bias


def _spread(row: Logits) -> Logits:
    """A partial row with its remainder shared evenly among the unreported tokens."""
    unknown = row == -np.inf
    spread: Logits = np.where(unknown, row[-1] - np.log(max(unknown.sum(), 1)), row).astype(np.float32)
    spread[-1] = -np.inf
    return spread
