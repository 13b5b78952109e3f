"""Greedy decoding and sampling."""

from collections.abc import Sequence

import numpy as np

from ...backends.protocol import Logits
from ...backends.rows import DeviceRow
from ...options import Options
from ..decoding.gumbel import sample, sample_on_device
from ..decoding.hypothesis import Hypothesis
from .protocol import Fan, Search, check_finite


class Sampling(Search):
    """One sample. Only its first step can have several hypotheses: the paths that healing offers."""

    def __init__(self, options: Options, seed: int, index: int, *, by_byte: bool) -> None:
        super().__init__(options)
        self._key: tuple[int, ...] = seed % (1 << 64), index
        self._by_byte = by_byte

    def step(self, fans: Sequence[Fan]) -> None:
        fan = fans[0]
        if self._by_byte and not fan.hypothesis.count:
            fan, token = self._choose_among(fans)
        else:
            token = self._next_token(fan)
        self._replace([] if token is None else [fan.take(token)])

    def restart(self, hypothesis: Hypothesis) -> None:
        """With new noise, since the old would lead the same way again."""
        super().restart(hypothesis)
        self._key = *self._key[:2], sum(self._key[2:]) + 1

    def foresee(self, fan: Fan) -> int:
        """The token that these logits would give. Noise is the same for any model, so two agree where they can."""
        if (token := self._next_token(fan)) is None:
            raise fan.rules.dead_end(fan.hypothesis)
        return token

    def _next_token(self, fan: Fan) -> int | None:
        """The whole row is read only where no shortcut settles it."""
        rules, hypothesis, row, options = fan.rules, fan.hypothesis, fan.row, self._options
        token = None
        if row is None:
            token = rules.forced(hypothesis)
        elif not options.temperature:
            token = rules.favourite(hypothesis, row)
        elif isinstance(row, DeviceRow) and not options.scored and rules.only_forbids(hypothesis):
            token = sample_on_device(row, rules.forbidden_ids, options, self._key_at(hypothesis))
        return self._choose(fan.scores, fan) if token is None else token

    def _key_at(self, hypothesis: Hypothesis) -> tuple[int, ...]:
        return *self._key, hypothesis.count, len(hypothesis.owed)

    def _choose(self, scores: Logits, fan: Fan) -> int | None:
        """`None` if every token is forbidden."""
        best = int(scores.argmax()) if len(scores) else -1
        if best < 0 or scores[best] == -np.inf:
            return None
        check_finite(scores[best])
        if not self._options.temperature:
            return best
        return sample(scores, best, self._options, self._key_at(fan.hypothesis))

    def _choose_among(self, fans: Sequence[Fan]) -> tuple[Fan, int | None]:
        """Treat the tokens of all paths as one distribution, weighted by p(path) p(token | path)."""
        allowed = [np.flatnonzero(fan.scores != -np.inf) for fan in fans]
        pairs = list(zip(fans, allowed, strict=True))
        scores = np.concatenate([f.scores[ids] + (f.hypothesis.logprob - f.normaliser) for f, ids in pairs])
        if (at := self._choose(scores, fans[0])) is None:
            return fans[0], None
        if not self._options.temperature:
            # The next byte with the most probability, then the best token for it.
            firsts = np.concatenate([f.rules.vocabulary.bytes_at(ids, len(f.hypothesis.owed)) for f, ids in pairs])
            byte = np.bincount(firsts, np.exp(scores - scores[at])).argmax()
            at = int(np.where(firsts == byte, scores, -np.inf).argmax())
        owners = np.repeat(np.arange(len(fans)), [len(ids) for ids in allowed])
        return fans[owners[at]], int(np.concatenate(allowed)[at])
