"""Sampling on vLLM or llama-server: the server writes, and our rules check each token.

A token that breaks a rule ends the request, and is drawn again under the mask. That is rejection
sampling, so the text has the distribution that masking every step would give. Healing, stepping back
and confidence are the decode loop's own, on the log-probabilities that the server reports.
"""

import math
import secrets
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from ...backends.protocol import Logits, Path
from ...drafting.budget import Budget
from ...engine.decoding.hypothesis import Hypothesis
from ...engine.decoding.plan import Plan
from ...engine.decoding.speculation import Speculation
from ...engine.search.backtracking import Backtracker
from ...engine.search.confidence import measure
from ...engine.search.protocol import Fan
from ...engine.search.sampling import Sampling
from ...errors import InputError, RemoteError
from ...options import Options
from ...results import Completion, Emit, Stats
from ...tokenizer.vocabulary import Ids
from ..client import Json
from ..tasks import RemoteTask
from .protocol import NAMED, Logprobs, TokenApi

_RIVALS = 20  # How many of the likeliest tokens a field's confidence is worked out from.
_UNKNOWN = math.log(0.5)  # Stands for the chance of a token that had rivals, where no probability was asked for.


class Steering:
    """One call. `native` holds the fields by which the server enforces the format itself, if it is to."""

    def __init__(self, server: TokenApi, plan: Plan, native: Json | None, task: RemoteTask) -> None:
        self.server = server
        self.plan = plan
        self.native = native
        self.task = task
        self.rules = plan.rules if native is None else plan.rules.without(plan.format_constraint)
        options = plan.options
        self.seed = secrets.randbits(64) if options.seed is None else options.seed % (1 << 64)
        forbids = options.banned_tokens or not server.takes_all(options.logit_bias)
        self.checks = native is None and bool(plan.rules.constraints or forbids)
        """Whether the server may write a token that breaks a rule."""
        self.hides_stops = self.checks or len(options.stop) > server.max_stops
        """Whether the stop strings are kept from the server, so that only we apply them."""
        self.measures = self.checks and plan.format is not None and plan.format.has_fields
        """Whether the result's fields get a confidence."""

    def run(self, emit: Emit | None = None) -> Completion:
        plan, options = self.plan, self.rules.options
        roots = [self.rules.root(path, owed) for path, owed in plan.opening.roots]
        rows: dict[Path, Logits] = {}
        if len(roots) > 1 and not roots[0].finish:
            for root in roots:
                root.path.focus = partial(self.rules.focus, root)
            found = self.server.rows(self.task, plan.opening.forks, options.logprobs or 1)
            rows = dict(zip(plan.opening.forks, found, strict=True))
            plan.opening.weigh(roots, rows)

        def sample(index: int) -> Hypothesis:
            return _Sample(self, index, emit).run(roots, rows)

        lasts = self._side_by_side(sample) if options.n > 1 else [sample(0)]
        results = [self._completion(last, index) for index, last in enumerate(lasts)]
        return replace(results[0], alternatives=results)

    def _side_by_side(self, sample: Callable[[int], Hypothesis]) -> list[Hypothesis]:
        """The first error drops the samples that are not begun."""
        threads = ThreadPoolExecutor(self.server.client.concurrency, thread_name_prefix="tokentree-remote")
        try:
            return list(threads.map(sample, range(self.rules.options.n)))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def _completion(self, last: Hypothesis, index: int) -> Completion:
        plan = self.plan
        if self.native and plan.format and last.finish == "stop":
            plan.format.verify(last.text(), plan.format_constraint)
        kept = Stats()  # The task's own count what the server bills, discarded tokens included.
        means = "steered" if self.checks else "native"
        shares: dict[str, float] | None = {} if self.measures else None
        result = plan.completion(last, kept, index, shares, means=means, error_bound=plan.opening.unseen)
        self.task.count(reasoning_tokens=kept.reasoning_tokens)
        return replace(result, stats=self.task.stats)


class _Sample:
    def __init__(self, steering: Steering, index: int, emit: Emit | None) -> None:
        self._steering = steering
        self._server = steering.server
        self._task = steering.task
        self._rules = steering.rules
        self._options = steering.rules.options
        self._index = index
        self._streams = bool(emit) or steering.hides_stops
        self._output = steering.plan.output(index, emit or (lambda _: None))
        self._search = Sampling(self._options, steering.seed, index, by_byte=True)
        replay = Speculation(self._rules, Stats(), Budget(), None, self._server, None)
        self._backtracker = Backtracker(self._rules, replay.revive)
        self._requests = 0
        self._refused = False
        """Whether the server's own next token is known to break a rule."""
        self._wary = False
        """Whether its last free run broke one at once."""

    def run(self, roots: list[Hypothesis], rows: dict[Path, Logits]) -> Hypothesis:
        last = roots[0]
        after = self._heal(roots, rows) if rows else replace(last)
        while True:
            last = self._step_back(after or last) if after is None or after.retract else after
            self._output.release(last, last.settled)
            if last.finish or self._output.enough:
                self._output.finish(last)
                return last
            after = self._advance(last)

    def _advance(self, last: Hypothesis) -> Hypothesis | None:
        """Some tokens further on, or nothing at a dead end."""
        refused, self._refused = self._refused, False
        if (forced := self._rules.forced(last)) is not None:
            return self._take(last, forced, {}, np.array([forced]))
        must_mask = last.owed or refused or not self._server.writes_after(last.path)
        if must_mask or self._wary:
            allowed = self._rules.allowed(last)
            if must_mask or 2 * len(allowed) < len(self._rules.vocabulary):
                return self._take(last, self._draw(last, allowed), {}, allowed) if len(allowed) else None
        after = self._free(last)
        self._refused = True
        self._wary = after is last
        return after

    def _step_back(self, failed: Hypothesis) -> Hypothesis:
        """Where to go on from after a failure or a dead end. Raises if there is no way."""
        start = self._backtracker.step_back(failed)
        self._search.restart(start)
        self._refused = True
        return start

    def _heal(self, roots: list[Hypothesis], rows: dict[Path, Logits]) -> Hypothesis | None:
        """Choose as a local model would. Where the server hid candidates, choose only the path, for it to go on."""
        search = self._search
        search.step([Fan(root, _spread(rows[root.path]), self._rules, self._rules.extend) for root in roots])
        chosen = next(iter(search.contenders()), search.failed)
        if not chosen or not chosen.parent:
            return None
        root, row = chosen.parent, rows[chosen.parent.path]
        candidates = self._rules.allowed(root) if self._options.temperature else [chosen.path.token]
        if row[candidates].min() == -np.inf:
            return replace(root)
        return self._measured(root, chosen.path.token, row)

    def _free(self, last: Hypothesis) -> Hypothesis:
        """Follow the server until the output ends or a token breaks a rule."""
        steering = self._steering
        tokens, options = last.path.tokens(), self._request_options(last)
        steps = self._server.write(self._task, tokens, options, steering.native or {}, stream=self._streams)
        with closing(steps):
            for token, logprobs, finish in steps:
                self._task.first_token()
                if finish == "stop" and last.complete:
                    return self._rules.end(last, "stop")
                if finish and not steering.checks:
                    return self._rules.end(last, "length")
                if not 0 <= token < len(self._rules.vocabulary) or not self._rules.permits(last, token):
                    break
                last = self._take(last, token, logprobs, None)
                if last.finish or last.retract:
                    break
                self._output.release(last, last.settled)
                if self._output.enough:
                    break
        return last

    def _draw(self, last: Hypothesis, allowed: Ids) -> int:
        """One of `allowed`. Where the server cannot write, it comes from the probabilities that it reports."""
        if len(allowed) == 1:
            return int(allowed[0])
        if not self._server.writes_after(last.path):
            row = _spread(self._row(last, allowed, 1))
            return self._search.foresee(Fan(last, row, self._rules, self._rules.extend))
        token = self._server.draw(self._task, last.path.tokens(), self._request_options(last), allowed)
        if token not in allowed:
            raise RemoteError(f"{self._server.name} ignored a token mask; use heal='off' and no bans or constraint")
        return token

    def _take(self, last: Hypothesis, token: int, logprobs: Logprobs, allowed: Ids | None) -> Hypothesis:
        """`last` and one more token. `allowed` is what it was drawn from, if that was worked out."""
        has_rivals = allowed is None or len(allowed) > 1
        row = None
        if token in logprobs:
            row = self._server.row(logprobs)
        elif self._options.scored or (self._steering.measures and has_rivals):
            row = self._ask_for_row(last, token, allowed)
        child = self._measured(last, token, row)
        if row is None and has_rivals:
            child.allowed_logprob = _UNKNOWN
        if last.parent:
            last.retire()
        return child

    def _ask_for_row(self, last: Hypothesis, token: int, allowed: Ids | None) -> Logits:
        named, count = np.array([token]), (self._options.logprobs or 0) + 1
        if self._steering.measures and allowed is not None and len(allowed) <= NAMED:
            named = allowed
        elif self._steering.measures:
            count = max(count, 2)  # Any count above 1 gets the server's list of the likeliest.
        return self._row(last, named, count)

    def _row(self, last: Hypothesis, named: Ids, count: int) -> Logits:
        asking = Path(last.path.parent, last.path.token)  # Samples share their first paths.
        asking.focus = partial(list, [named])
        (row,) = self._server.rows(self._task, [asking], count)
        return row

    def _measured(self, last: Hypothesis, token: int, row: Logits | None) -> Hypothesis:
        steering, rules, search = self._steering, self._rules, self._search
        child = Fan(last, row, rules, rules.extend).take(token)
        if row is not None and steering.checks and (steering.measures or child.pending or child.retract):
            search.alive, search.finished, search.failed = [child], [], None
            measure([Fan(last, _spread(row), rules, rules.extend)], search, steering.plan.format)
        return child

    def _request_options(self, last: Hypothesis) -> Options:
        """The options for a request whose prompt takes in the output so far."""
        steering, options = self._steering, self._options
        self._requests += 1
        left = max(self._rules.tokens_left(last), steering.plan.most_tokens - last.count)
        changes: Json = {"max_tokens": min(left, self._server.context - last.path.length)}
        changes["logit_bias"] = self._bias(last)
        if options.seed is not None:
            noise = np.random.default_rng([steering.seed, self._index, self._requests])
            changes["seed"] = int(noise.integers(1 << 30))
        if steering.hides_stops:
            changes["stop"] = ()
        if steering.measures:
            changes["logprobs"] = max(options.logprobs or 0, _RIVALS)
        if steering.plan.reply:  # Bans are for the answer alone.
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
