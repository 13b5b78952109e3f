"""Which parts share the most telling words with an instruction, by Okapi BM25."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from .document import Document
from .instruction import Instruction
from .parts import Part

_K1, _B = 1.2, 0.5
_NAME_WEIGHT = 3  # A word of a part's name counts as this many in its body.
_STEM = 6
_COMMON = frozenset(
    re.findall(
        r"\w+",
        "a an and are as at be by can do does for from has have if in instead into is it its make of on or rather "
        "should so than that the their then there this to use when where which will with add change "
        "function method",
    )
)


class Ranking:
    def __init__(self, document: Document, parts: Sequence[Part], instruction: Instruction) -> None:
        self._document = document
        counts = {part: Counter(_terms(document.source(part)) + self._title(part)) for part in parts}
        wanted = set(_terms(instruction.text))
        spread = Counter(term for terms in counts.values() for term in wanted & terms.keys())
        self._weights = {term: math.log(1 + (len(parts) - n + 0.5) / (n + 0.5)) for term, n in spread.items()}
        mean = sum(terms.total() for terms in counts.values()) / len(parts) or 1
        self.scores = {part: self._score(terms, mean) for part, terms in counts.items()}
        if not instruction.about_remarks:  # A docstring may describe the code better than the code does.
            self.scores |= {part: self.scores[part] / 2 for part in parts if self._is_only_remarks(part)}
        self.order = sorted(parts, key=lambda part: -self.scores[part])
        self.coverage = len(wanted & counts[self.order[0]].keys()) / max(len(wanted), 1)
        """The share of the instruction's words that the best part has."""

    def best_lines(self, part: Part, count: int) -> list[int]:
        """The lines of `part` that together have most of the instruction's words, in order."""
        terms = {at: set(_terms(self._document.lines[at])) for at in range(part.start, part.end)}
        left = {term: weight for term, weight in self._weights.items() if term not in terms[part.head]}
        lines = []
        for _ in range(count):
            gains = {at: sum(left.get(term, 0) for term in terms[at]) for at in terms}
            best = max(gains, key=gains.__getitem__)
            if gains[best]:
                lines.append(best)
                left = {term: weight for term, weight in left.items() if term not in terms[best]}
        return sorted(lines)

    def _is_only_remarks(self, part: Part) -> bool:
        lines, comments = self._document.lines, self._document.syntax.comments
        code = [at for at in range(part.start, part.end) if at not in comments and lines[at].strip()]
        return part.kind != "function" and 10 * len(code) < part.size

    def _score(self, terms: Counter[str], mean: float) -> float:
        damping = _K1 * (1 - _B + _B * terms.total() / mean)
        return sum(
            weight * terms[term] * (_K1 + 1) / (terms[term] + damping) for term, weight in self._weights.items()
        )

    @staticmethod
    def _title(part: Part) -> list[str]:
        return _terms(" ".join(part.path)) + _terms(part.name) * (_NAME_WEIGHT - 1)


def _terms(text: str) -> list[str]:
    return [term for word in re.findall(r"\w{1,128}", text) for term in _split(word)]


@lru_cache(maxsize=1 << 14)
def _split(word: str) -> tuple[str, ...]:
    """The stems of an identifier's words, and the identifier itself if it has several."""
    words = [one.lower() for one in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+", word)]
    stems = [re.sub(r"(?<=\w{3})(ing|ed|es|(?<!s)s|e)$", "", one)[:_STEM] for one in words if one not in _COMMON]
    return (*stems, word) if len(words) > 1 else tuple(stems)
