"""Asking the model where a change goes, showing it as little of the text as will do."""

import textwrap
from collections.abc import Callable, Sequence

from .calls import Calls
from .document import Document, joined
from .instruction import Instruction
from .parts import Part
from .places import label, window
from .prompts import SYSTEM
from .ranking import Ranking

_STEP = "Finding the place"
_CANDIDATES = 5
_DECISIVE = 1.6  # A part that outscores the next by this factor needs no question.
_COVERED = 0.3  # With a smaller share of the instruction's words in any part, the words are no guide.
_SURE, _POSSIBLE = 0.8, 0.05
_OUTLINE = 40  # The most entries in one question.
_SHOWN_LINES, _SHOWN_WIDTH = 30, 120


class Chooser:
    def __init__(self, calls: Calls, document: Document, instruction: Instruction, limit: int) -> None:
        self._calls = calls
        self._document = document
        self._instruction = instruction
        self._limit = limit

    def best(self, parts: Sequence[Part]) -> list[Part]:
        """The likeliest few of `parts`, best first."""
        if len(parts) == 1:
            return list(parts)
        ranking = Ranking(self._document, parts, self._instruction)
        first, second = (ranking.scores[part] for part in ranking.order[:2])
        guided = ranking.coverage >= _COVERED
        if guided and first >= _DECISIVE * second:
            return ranking.order[:1]
        candidates = ranking.order[:_CANDIDATES]
        if guided:
            candidates = [part for part in candidates if 2 * ranking.scores[part] >= first]
        elif len(parts) > _CANDIDATES:
            candidates = list(dict.fromkeys([self._descend(parts, 0), *(candidates[:-1] if first else ())]))
        priors = {part: (ranking.scores[part] / first) ** 2 if guided else 1.0 for part in candidates}
        shares = self._ask(priors, lambda part: self._excerpt(part, ranking.best_lines(part, 2)))
        if max(shares.values()) < _SURE:
            doubtful = {part: priors[part] for part in _possible(shares)[:3]}
            shares = self._ask(doubtful, lambda part: self._text(part, ranking))
        return _possible(shares)

    def matching(self, parts: Sequence[Part]) -> list[Part]:
        """Those of `parts` that the instruction applies to, each judged by its text."""
        question = (
            f"Instruction: {self._instruction.text}\n\nDoes the instruction apply to this part? Say Yes or No."
        )
        prompts = [
            self._calls.messages(SYSTEM, f"{self._document.source(part)[: self._limit]}\n{question}", "")
            for part in parts
        ]
        choices = self._calls.choose(_STEP, prompts, ["Yes", "No"])
        return [part for part, choice in zip(parts, choices, strict=True) if choice.value == "Yes"]

    def statement(self, part: Part) -> Part | None:
        """The statement of `part` whose line the model quotes as the one to change."""
        document = self._document
        lines = {document.lines[at].strip(): at for at in reversed(range(part.start, part.end))}
        lines = {line: at for line, at in lines.items() if any(map(str.isalnum, line))}
        if len(lines) < 2:
            return None
        request = (
            f"{document.source(part)}\nInstruction: {self._instruction.text}\n\nQuote the line that must change."
        )
        prompt = self._calls.messages(SYSTEM, request, "The line that must change is:\n```\n")
        at = lines[self._calls.choose(_STEP, [prompt], list(lines), prune=True)[0].value]
        found = document.root.around(at, at + 1)
        return found if part.holds(found) and 2 * found.size <= part.size else window(document, at, at + 1)

    def _descend(self, parts: Sequence[Part], depth: int) -> Part:
        """Choose in the outline, from class to method."""
        if len(parts) == 1:
            return parts[0]
        groups: dict[Part, list[Part]] = {}
        for part in parts:
            groups.setdefault([*part.ancestors(), part][: depth + 1][-1], []).append(part)
        entries = list(groups)
        while len(entries) > 1:  # Of a long outline, the winners of each stretch meet again.
            stretches = [entries[at : at + _OUTLINE] for at in range(0, len(entries), _OUTLINE)]
            rounds = [self._ask(dict.fromkeys(stretch, 1.0), self._members) for stretch in stretches]
            entries = [max(shares, key=shares.__getitem__) for shares in rounds]
        return self._descend(groups[entries[0]], depth + 1)

    def _ask(self, priors: dict[Part, float], describe: Callable[[Part], str]) -> dict[Part, float]:
        """Each part's probability, from its prior and the model's answer."""
        if len(priors) == 1:
            return dict.fromkeys(priors, 1.0)
        names: dict[str, Part] = {}
        for part in sorted(priors, key=lambda part: part.start):
            name = label(self._document, part)
            names[f"{name} (line {part.start + 1})" if name in names else name] = part
        room = 2 * self._limit // len(names)
        entries = "".join(f"[{name}]\n{describe(part)[:room]}" for name, part in names.items())
        request = f"{entries}\nInstruction: {self._instruction.text}\n\nWhich of these parts must change?"
        prompt = self._calls.messages(SYSTEM, request, "The part that must change is [")
        (choice,) = self._calls.choose(_STEP, [prompt], list(names))
        answers = choice.probabilities or {choice.value: 1.0}
        shares = {part: answers.get(name, 0.0) * priors[part] for name, part in names.items()}
        return {part: share / (sum(shares.values()) or 1) for part, share in shares.items()}

    def _members(self, part: Part) -> str:
        names = [child.name for child in part.children if child.is_definition and not child.name.startswith("__")]
        return f"{', '.join(names[:8])}\n" if names else ""

    def _excerpt(self, part: Part, lines: Sequence[int]) -> str:
        shown = sorted({part.head, *lines})
        return joined(self._document.lines[at].strip()[:_SHOWN_WIDTH] for at in shown) + "\n"

    def _text(self, part: Part, ranking: Ranking) -> str:
        if part.size > _SHOWN_LINES:
            return self._excerpt(part, ranking.best_lines(part, _SHOWN_LINES // 3))
        return textwrap.dedent(self._document.source(part)) + "\n"


def _possible(shares: dict[Part, float]) -> list[Part]:
    best, *others = sorted(shares, key=lambda part: -shares[part])
    return [best, *(part for part in others if shares[part] >= _POSSIBLE)]
