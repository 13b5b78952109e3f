"""What a request's options allow, prefer and end on, at any hypothesis."""

from typing import TYPE_CHECKING, Literal

import numpy as np

from ..backends.protocol import Logits, Path
from ..constraints.bans import BannedSequences, BannedText
from ..constraints.processors import run_processors
from ..constraints.protocol import Constraint
from ..errors import ConstraintError
from ..options import Options, utf8
from ..results import FinishReason, Source
from ..text.patterns import Patterns
from ..text.vocabulary import Ids, Vocabulary
from .hypothesis import Hypothesis

if TYPE_CHECKING:
    from ..constraints.grammar import Match

Cover = Literal["beyond", "whole", "part"]
"""How much of the owed bytes one token must spell: all and more, all, or any part."""


class Rules:
    def __init__(
        self,
        vocabulary: Vocabulary,
        options: Options,
        context: int,
        ends: frozenset[int],
        cover: Cover,
        match: "Match | None",
    ) -> None:
        vocabulary.check(options.logit_bias, "logit_bias")
        vocabulary.check((token for tokens in options.banned_tokens for token in tokens), "banned_tokens")
        self.vocabulary = vocabulary
        self.options = options
        self.ends = ends
        self._context = context
        self._cover = cover
        self._match = match
        self._end_ids = np.fromiter(ends, np.intp)
        self._blind = not options.scored and not options.logits_processors
        self._stops = Patterns(utf8(stop, "stop") for stop in options.stop) if options.stop else None
        bias = {token: value for token, value in options.logit_bias.items() if value > -1e30}
        self._bias = np.fromiter(bias, np.intp), np.fromiter(bias.values(), np.float32)
        self._forbidden = vocabulary.forbidden.union(
            options.logit_bias.keys() - bias,
            (tokens[0] for tokens in options.banned_tokens if len(tokens) == 1),
        )
        self._forbidden_ids = np.fromiter(self._forbidden, np.intp)
        self._reweighs = bool(bias or options.logits_processors or options.penalises)
        bans: list[Constraint] = []
        if options.banned:
            bans.append(BannedText.of(vocabulary, (utf8(text, "banned") for text in options.banned)))
        if sequences := [tokens for tokens in options.banned_tokens if len(tokens) > 1]:
            bans.append(BannedSequences.of(sequences))
        self._bans = tuple(bans)

    def without_grammar(self) -> "Rules":
        return Rules(self.vocabulary, self.options, self._context, self.ends, self._cover, None)

    def root(self, path: Path, owed: bytes) -> Hypothesis:
        ended = self._match and self._match.ended
        finish: FinishReason | None = "stop" if ended else None if self.options.max_tokens else "length"
        return Hypothesis(path, self._bans, self._match, owed, finish=finish)

    def extend(self, parent: Hypothesis, token: int, source: Source = "model") -> Hypothesis:
        whole = self.vocabulary.pieces[token]
        child = Hypothesis(Path(parent.path, token), parent.bans, parent.match, b"", parent)
        if child.path.length >= self._context:
            child.finish = "length"
        if parent.owed and len(whole) <= len(parent.owed):
            child.owed = parent.owed[len(whole) :]
            return child
        child.count = parent.count + 1
        child.source = "healed" if parent.owed else source
        if child.count == self.options.max_tokens:
            child.finish = "length"
        if token in self.ends:
            child.finish = "stop"
        else:
            child.piece = piece = whole[len(parent.owed) :]
            if parent.bans:
                child.bans = tuple(ban.advance(token, piece) for ban in parent.bans)
            if parent.match:
                if not parent.owed and token == parent.match.forced:
                    child.source = "forced"
                child.match = parent.match.advance(token, piece)
                child.finish = "stop" if child.match.ended else child.finish
        child.size = child.length = parent.length + len(child.piece)
        if self._stops:
            self._watch(self._stops, parent, child)
        return child

    @staticmethod
    def _watch(stops: Patterns, parent: Hypothesis, child: Hypothesis) -> None:
        """End `child` at a stop string, or hold back what may begin one."""
        text, old, inert = parent.held + child.piece, len(parent.held), parent.inert
        if match := parent.match:
            inert = inert.union(
                old + at for at in stops.openings(child.piece) if not match.completed_by(child.piece[:at])
            )
        if starts := [at for at in stops.matches(text, old) if at not in inert]:
            child.size -= len(text) - starts[0]
            child.finish = "stop"
        elif not child.finish:
            child.held = stops.tail(text, inert)
            child.size -= len(child.held)
            start = len(text) - len(child.held)
            child.inert = frozenset(at - start for at in inert if at >= start) if inert else inert

    def forced(self, hypothesis: Hypothesis) -> int | None:
        """The token that the grammar demands next, if no other rule is known to forbid it."""
        token = hypothesis.match.forced if hypothesis.match and not hypothesis.owed else None
        return token if token is not None and self.permits(hypothesis, token) else None

    def skips(self, hypothesis: Hypothesis) -> bool:
        """Whether the next token can be had without logits."""
        return hypothesis.match is not None and self._blind and self.forced(hypothesis) is not None

    def permits(self, hypothesis: Hypothesis, token: int) -> bool:
        """Whether `token` may be drafted, as far as that can be told without the model."""
        piece = self.vocabulary.pieces[token]
        if token in self._forbidden or not all(rule.allows(token, piece) for rule in hypothesis.bans):
            return False
        if (match := hypothesis.match) and not (
            match.complete if token in self.ends else match.allows(token, piece)
        ):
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
        for ban in hypothesis.bans:
            ban.mask(scores, hypothesis.owed)
        if match := hypothesis.match:
            endings = scores[self._end_ids]
            match.mask(scores, hypothesis.owed)
            scores[self._end_ids] = endings if match.complete else -np.inf
        return self._respell(hypothesis.owed, logits, scores) if hypothesis.owed else scores

    def allowed(self, hypothesis: Hypothesis) -> Ids:
        """The tokens that may come next."""
        return np.flatnonzero(self.scores(hypothesis, np.zeros(len(self.vocabulary), np.float32)) > -np.inf)

    def focus(self, hypothesis: Hypothesis) -> list[Ids]:
        owed = hypothesis.owed
        return [self.allowed(hypothesis), *([self.vocabulary.starting_with(owed, longer=True)] if owed else [])]

    def dead_end(self, hypothesis: Hypothesis) -> ConstraintError:
        options = self.options
        named = [name for name in ("logit_bias", "banned_tokens", "logits_processors") if getattr(options, name)]
        rules = [self._match, *self._bans] if self._match else self._bans
        names = dict.fromkeys([*(rule.name for rule in rules), *named])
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
