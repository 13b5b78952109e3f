"""What a request's options allow, prefer and end on, at any hypothesis."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ...backends.protocol import Logits, Path
from ...backends.rows import Row, best
from ...chat.replies.reader import of_kind
from ...chat.replies.symbols import to_bytes
from ...constraints.processors import run_processors
from ...constraints.protocol import Constraint
from ...errors import ConstraintError, utf8
from ...options import Options
from ...results import FinishReason, Source
from ...tokenizer.patterns import Patterns
from ...tokenizer.vocabulary import Ids, Vocabulary
from .hypothesis import Hypothesis
from .reply_spec import ReplySpec
from .sections import Phase, first_phase, has_ended


class Rules:
    """Masks are applied in the order of `constraints`. With a `reply`, its first phase is the only one.

    `heal` is the mode of healing, and `names` has the special tokens that show in the text.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        options: Options,
        context: int,
        ends: frozenset[int],
        heal: str,
        constraints: Sequence[Constraint],
        reply: ReplySpec | None,
        names: Mapping[int, bytes],
    ) -> None:
        vocabulary.check(options.logit_bias, "logit_bias")
        self.vocabulary = vocabulary
        self.options = options
        self.ends = ends
        self.constraints = (first_phase(reply),) if reply else tuple(constraints)
        self._reply = reply
        self._names = names
        self._counts_thought = "max_tokens" in options.model_fields_set
        self._context = context
        self._heal = heal
        self._end_ids = np.fromiter(ends, np.intp)
        self._needs_every_row = options.scored or bool(options.logits_processors)
        self._stops = Patterns(utf8(stop, "stop") for stop in options.stop) if options.stop else None
        bias = {token: value for token, value in options.logit_bias.items() if value > -1e30}
        self._biased_ids = np.fromiter(bias, np.intp)
        self._biases = np.fromiter(bias.values(), np.float32)
        self._forbidden = vocabulary.forbidden.union(
            options.logit_bias.keys() - bias,
            (tokens[0] for tokens in options.banned_tokens if len(tokens) == 1 and not reply),
        )
        self.forbidden_ids = np.fromiter(self._forbidden, np.intp)
        self._tokens_of = lru_cache(16)(Path.tokens)  # Healing may spell the prompt in several ways.
        self._reweighs = bool(bias or options.logits_processors or options.penalises)

    def without(self, constraint: Constraint | None) -> "Rules":
        """For when a server enforces that constraint itself."""
        rules = copy(self)
        rules.constraints = tuple(other for other in self.constraints if other is not constraint)
        return rules

    def root(self, path: Path, owed: bytes) -> Hypothesis:
        finish: FinishReason | None = None
        if has_ended(self.constraints):
            finish = "stop"
        elif not self.options.max_tokens:
            finish = "length"
        return Hypothesis(path, self.constraints, owed, finish=finish)

    def extend(self, parent: Hypothesis, token: int, source: Source = "model") -> Hypothesis:
        """The hypothesis with one more token, which the rules must allow."""
        whole = self.vocabulary.pieces[token]
        child = Hypothesis(Path(parent.path, token), parent.constraints, b"", parent)
        if child.path.length >= self._context:
            child.finish = "length"
        if parent.owed and len(whole) <= len(parent.owed):  # It only spells more of the prompt again.
            child.owed = parent.owed[len(whole) :]
            return child
        child.count = parent.count + 1
        child.source = "healed" if parent.owed else source
        child.thought = parent.thought
        if token in self.ends:
            child.finish = "stop"
        else:
            child.written = whole[len(parent.owed) :]
            child.piece = self._names.get(token, child.written)
            if parent.constraints:
                self._advance_constraints(parent, child)
        if self._reply:
            child.thought += _phase(parent).thinking or _phase(child).thinking
        if not child.finish and self.tokens_left(child) <= 0:
            child.finish = "length"
        child.size = child.length = parent.length + len(child.piece)
        if self._reply:
            child.parts = () if token in self.ends else _phase(child).parts
            child.parts += _phase(child).flush() if child.finish else ()
            text = self._reply.data(child.parts, "text")
            child.piece = text + to_bytes(of_kind(child.parts, "tool_call"))
            child.length = parent.length + len(child.piece)
            child.size = parent.size if _phase(parent).calling else parent.length + len(text)
        if self._stops and not (self._reply and _phase(child).calling):
            self._watch_stops(self._stops, parent, child)
        return child

    def tokens_left(self, hypothesis: Hypothesis) -> int:
        """A `max_tokens` that the caller asked for counts the reasoning too, and the default does not."""
        return self.options.max_tokens - hypothesis.count + (0 if self._counts_thought else hypothesis.thought)

    def end(self, last: Hypothesis, finish: FinishReason) -> Hypothesis:
        """`last` as the end of the output, with all that it held back. For when a server ends it."""
        parts = _phase(last).flush() if self._reply else ()
        more = self._reply.data(parts, "text") if self._reply else b""
        length = last.length + len(more)
        size = last.size if self._reply and _phase(last).calling else length
        return replace(
            last, finish=finish, parts=last.parts + parts, piece=last.piece + more, length=length, size=size
        )

    @staticmethod
    def _advance_constraints(parent: Hypothesis, child: Hypothesis) -> None:
        token = child.path.token
        if not parent.owed and any(constraint.forced == token for constraint in parent.constraints):
            child.source = "forced"
        child.constraints = tuple(constraint.advance(token, child.written) for constraint in parent.constraints)
        child.pending = max(constraint.pending for constraint in child.constraints)
        child.retract = max(constraint.retract for constraint in child.constraints)
        if has_ended(child.constraints) and not child.retract:
            child.finish = "stop"

    @staticmethod
    def _watch_stops(stops: Patterns, parent: Hypothesis, child: Hypothesis) -> None:
        """End `child` at a stop string, or hold back what may begin one."""
        text = parent.held + child.piece
        old = len(parent.held)
        inert = parent.inert
        for constraint in parent.constraints:
            openings = stops.openings(child.piece)
            inert = inert.union(old + at for at in openings if not constraint.completed_by(child.piece[:at]))
        if starts := [at for at in stops.matches(text, old) if at not in inert]:
            child.size -= len(text) - starts[0]
            child.stop = next(one for one in stops.patterns if text.startswith(one, starts[0])).decode()
            child.finish = "stop"
        elif not child.finish:
            child.held = stops.tail(text, inert)
            child.size -= len(child.held)
            start = len(text) - len(child.held)
            child.inert = frozenset(at - start for at in inert if at >= start) if inert else inert

    def forced(self, hypothesis: Hypothesis) -> int | None:
        """The token that a constraint demands next, if no other rule is known to forbid it."""
        if not hypothesis.owed and not hypothesis.retract:
            for constraint in hypothesis.constraints:
                if (token := constraint.forced) is not None:
                    return token if self.permits(hypothesis, token) else None
        return None

    def skips(self, hypothesis: Hypothesis) -> bool:
        """Whether the next token can be had without logits."""
        return bool(hypothesis.constraints) and not self._needs_every_row and self.forced(hypothesis) is not None

    def permits(self, hypothesis: Hypothesis, token: int) -> bool:
        """Whether `token` may be drafted, as far as that can be told without the model."""
        if token in self._forbidden:
            return False
        piece = self.vocabulary.pieces[token]
        for constraint in hypothesis.constraints:
            if not (constraint.allows_end(token) if token in self.ends else constraint.allows(token, piece)):
                return False
        if not self.options.logits_processors:
            return True
        probe = np.zeros(len(self.vocabulary), np.float32)
        probe[token] = 1.0  # It is the favourite, so that a filter such as top-k lets it through.
        try:
            return bool(self._process(hypothesis, probe)[token] > -np.inf)
        except Exception:  # The output may never get here. If it does, the error is raised then.
            return False

    def favourite(self, hypothesis: Hypothesis, row: Row) -> int | None:
        """The best token, where it can be found without copying the logits or computing any mask."""
        if self._reweighs or hypothesis.owed:
            return None
        token = best(row)
        return token if token is not None and self.permits(hypothesis, token) else None

    def only_forbids(self, hypothesis: Hypothesis) -> bool:
        """Whether `scores` would change nothing but the `forbidden_ids`."""
        return not (self._reweighs or hypothesis.owed or hypothesis.constraints)

    def scores(self, hypothesis: Hypothesis, logits: Logits) -> Logits:
        """The logits after penalties, biases and processors, with forbidden tokens at minus infinity."""
        scores = logits.copy()
        self._penalise(hypothesis, scores)
        if self.options.logit_bias:
            scores[self._biased_ids] += self._biases
        if self.options.logits_processors:
            scores = self._process(hypothesis, scores)
        scores[self.forbidden_ids] = -np.inf
        if hypothesis.constraints:
            self._mask(hypothesis, scores)
        return self._respell(hypothesis.owed, logits, scores) if hypothesis.owed else scores

    def allowed(self, hypothesis: Hypothesis) -> Ids:
        """The tokens that may come next."""
        return np.flatnonzero(self.scores(hypothesis, np.zeros(len(self.vocabulary), np.float32)) > -np.inf)

    def focus(self, hypothesis: Hypothesis) -> list[Ids]:
        """The sets of tokens whose probabilities a server must report here."""
        sets = [self.allowed(hypothesis)]
        if hypothesis.owed:
            sets.append(self.vocabulary.starting_with(hypothesis.owed, longer=True))
        return sets

    def dead_end(self, hypothesis: Hypothesis) -> ConstraintError:
        options = self.options
        named = [name for name in ("logit_bias", "banned_tokens", "logits_processors") if getattr(options, name)]
        constraints = [*self._reply.answer, *self.constraints] if self._reply else self.constraints
        names = dict.fromkeys([*(constraint.name for constraint in reversed(constraints)), *named])
        return ConstraintError(
            f"after {hypothesis.text()[-40:]!r} every token is forbidden by "
            f"{' and '.join(names) or 'the model itself'}; leave at least one way to continue"
        )

    def _mask(self, hypothesis: Hypothesis, scores: Logits) -> None:
        """End tokens answer to `allows_end` alone, whatever the masks say of them."""
        end_scores = scores[self._end_ids]
        for constraint in hypothesis.constraints:
            constraint.mask(scores, self.vocabulary, hypothesis.owed)
            refused = [not constraint.allows_end(token) for token in self._end_ids.tolist()]
            end_scores[np.array(refused, bool)] = -np.inf
        scores[self._end_ids] = end_scores

    def _process(self, hypothesis: Hypothesis, scores: Logits) -> Logits:
        return run_processors(self.options.logits_processors, self._prompt(hypothesis), hypothesis.tokens(), scores)

    def _prompt(self, hypothesis: Hypothesis) -> list[int]:
        return self._tokens_of(hypothesis.path.ancestor(hypothesis.path.length - hypothesis.count))

    def _penalise(self, hypothesis: Hypothesis, scores: Logits) -> None:
        options = self.options
        if (penalty := options.repetition_penalty) != 1:
            seen = np.array(self._prompt(hypothesis) + hypothesis.tokens())
            scores[seen] = np.where(scores[seen] < 0, scores[seen] * penalty, scores[seen] / penalty)
        if hypothesis.count and (options.presence_penalty or options.frequency_penalty):
            written, times = np.unique(hypothesis.tokens(), return_counts=True)
            scores[written] -= options.presence_penalty + options.frequency_penalty * times

    def _respell(self, owed: bytes, logits: Logits, scores: Logits) -> Logits:
        """Keep the tokens that agree with the owed bytes. Those that add nothing new answer to no rule."""
        kept = np.full_like(scores, -np.inf)
        beyond = self.vocabulary.starting_with(owed, longer=True)
        kept[beyond] = scores[beyond]
        if self._heal != "exact":
            parts = self.vocabulary.prefixes_of(owed)
            whole = [token for token in parts if self.vocabulary.pieces[token] == owed]
            if self._heal in ("last", "dynamic-once") and (whole or kept.max() > -np.inf):
                parts = whole
            kept[parts] = logits[parts]
        return kept


def _phase(hypothesis: Hypothesis) -> Phase:
    phase = hypothesis.constraints[-1]
    assert isinstance(phase, Phase)
    return phase
