"""What a request's options allow, prefer and end on, at any hypothesis."""

from typing import Literal

import numpy as np

from ..backends.protocol import Logits, Path
from ..constraints.bans import BannedSequences, BannedText
from ..constraints.processors import run_processors
from ..constraints.protocol import Constraint
from ..errors import ConstraintError
from ..options import Options, utf8
from ..results import FinishReason, Source
from ..text.output import Patterns
from ..text.vocabulary import Vocabulary
from .hypothesis import Hypothesis

Cover = Literal["beyond", "whole", "part"]
"""How much of the owed bytes one token must spell: all and more, all, or any part."""


class Rules:
    def __init__(
        self, vocabulary: Vocabulary, options: Options, context: int, ends: frozenset[int], cover: Cover
    ) -> None:
        vocabulary.check(options.logit_bias, "logit_bias")
        vocabulary.check((token for tokens in options.banned_tokens for token in tokens), "banned_tokens")
        self.vocabulary = vocabulary
        self.options = options
        self.ends = ends
        self._context = context
        self._cover = cover
        self._stops = Patterns(utf8(stop, "stop") for stop in options.stop) if options.stop else None
        bias = {token: value for token, value in options.logit_bias.items() if value > -1e30}
        self._bias = np.fromiter(bias, np.intp), np.fromiter(bias.values(), np.float32)
        self._forbidden = vocabulary.forbidden.union(
            options.logit_bias.keys() - bias,
            (tokens[0] for tokens in options.banned_tokens if len(tokens) == 1),
        )
        self._forbidden_ids = np.fromiter(self._forbidden, np.intp)
        penalties = options.presence_penalty, options.frequency_penalty, options.repetition_penalty - 1
        self._reweighs = bool(bias or options.logits_processors or any(penalties))
        constraints: list[Constraint] = []
        if options.banned:
            constraints.append(BannedText.of(vocabulary, (utf8(text, "banned") for text in options.banned)))
        if sequences := [tokens for tokens in options.banned_tokens if len(tokens) > 1]:
            constraints.append(BannedSequences.of(sequences))
        self._constraints = tuple(constraints)

    def root(self, path: Path, owed: bytes) -> Hypothesis:
        return Hypothesis(path, self._constraints, owed, finish=None if self.options.max_tokens else "length")

    def extend(self, parent: Hypothesis, token: int, source: Source = "model") -> Hypothesis:
        path, whole = Path(parent.path, token), self.vocabulary.pieces[token]
        finish: FinishReason | None = "length" if path.length >= self._context else None
        if parent.owed and len(whole) <= len(parent.owed):
            return Hypothesis(path, parent.constraints, parent.owed[len(whole) :], parent, finish=finish)
        if parent.count + 1 == self.options.max_tokens:
            finish = "length"
        piece, constraints = whole[len(parent.owed) :], parent.constraints
        if token in self.ends:
            piece, finish = b"", "stop"
        elif constraints:
            constraints = tuple(constraint.advance(token, piece) for constraint in constraints)
        text, held = parent.held + piece, b""
        if self._stops:
            if starts := self._stops.matches(text, len(parent.held)):
                text, finish = text[: starts[0]], "stop"
            elif not finish:
                held = self._stops.tail(text)
        size = parent.size + len(text) - len(held)
        source = "healed" if parent.owed else source
        return Hypothesis(path, constraints, b"", parent, piece, parent.count + 1, size, held, finish, source)

    def permits(self, hypothesis: Hypothesis, token: int) -> bool:
        """Whether `token` may be drafted, as far as that can be told without the model."""
        piece = self.vocabulary.pieces[token]
        if token in self._forbidden or not all(rule.allows(token, piece) for rule in hypothesis.constraints):
            return False
        if not self.options.logits_processors:
            return True
        probe = np.zeros(len(self.vocabulary), np.float32)
        probe[token] = 1.0  # The favourite, so that a filter such as top-k lets it through.
        try:
            return bool(self._process(hypothesis, probe)[token] > -np.inf)
        except Exception:  # The output may never get here. If it does, the error is raised then.
            return False

    def favourite(self, hypothesis: Hypothesis, logits: Logits) -> int | None:
        """The best token, where it can be found without copying the logits or computing any mask."""
        if self._reweighs or hypothesis.owed:
            return None
        best = int(logits.argmax())
        return best if np.isfinite(logits[best]) and self.permits(hypothesis, best) else None

    def scores(self, hypothesis: Hypothesis, logits: Logits) -> Logits:
        """The logits after penalties, biases and processors, with forbidden tokens at minus infinity."""
        scores = logits.copy()
        self._penalise(hypothesis, scores)
        if self.options.logit_bias:
            scores[self._bias[0]] += self._bias[1]
        if self.options.logits_processors:
            scores = self._process(hypothesis, scores)
        scores[self._forbidden_ids] = -np.inf
        for constraint in hypothesis.constraints:
            constraint.mask(scores, hypothesis.owed)
        return self._respell(hypothesis.owed, logits, scores) if hypothesis.owed else scores

    def dead_end(self, hypothesis: Hypothesis) -> ConstraintError:
        options = self.options
        named = [name for name in ("logit_bias", "banned_tokens", "logits_processors") if getattr(options, name)]
        names = dict.fromkeys([*(constraint.name for constraint in hypothesis.constraints), *named])
        return ConstraintError(
            f"after {hypothesis.text()[-40:]!r} every token is forbidden by "
            f"{' and '.join(names) or 'the model itself'}; leave at least one way to continue"
        )

    def _process(self, hypothesis: Hypothesis, scores: Logits) -> Logits:
        return run_processors(self.options.logits_processors, hypothesis.path.tokens(), hypothesis.count, scores)

    def _penalise(self, hypothesis: Hypothesis, scores: Logits) -> None:
        options = self.options
        if (penalty := options.repetition_penalty) != 1:
            seen = np.array(hypothesis.path.tokens())
            scores[seen] = np.where(scores[seen] < 0, scores[seen] * penalty, scores[seen] / penalty)
        if hypothesis.count and (options.presence_penalty or options.frequency_penalty):
            written, times = np.unique(hypothesis.tokens(), return_counts=True)
            scores[written] -= options.presence_penalty + options.frequency_penalty * times

    def _respell(self, owed: bytes, logits: Logits, scores: Logits) -> Logits:
        """Keep the tokens that agree with the owed bytes. Those that add nothing new answer to no rule."""
        kept = np.full_like(scores, -np.inf)
        beyond = self.vocabulary.starting_with(owed, longer=True)
        kept[beyond] = scores[beyond]
        if self._cover != "beyond":
            parts = self.vocabulary.prefixes_of(owed)
            whole = [token for token in parts if self.vocabulary.pieces[token] == owed]
            if self._cover == "whole" and (whole or kept.max() > -np.inf):
                parts = whole
            kept[parts] = logits[parts]
        return kept
