"""The report of `--gold`: how often answers are right, and how far their confidence can be trusted."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

NO_ANSWER = "(error)"
_MAX_LABELS = 12  # A field with more is free text, or too wide for a table.
_MAX_PAIRS = 10_000
_MISTAKES_SHOWN = 5
_BINS = 10


class Comparison(NamedTuple):
    gold: str
    given: str
    confidence: float | None = None
    items: tuple[Counter[str], Counter[str]] | None = None
    """For a list, its gold items and those given."""


def calibration_error(answers: Iterable[tuple[float, bool]]) -> float:
    """From each confidence and whether it was right: the mean gap between the two, in ten bins of confidence."""
    gaps, count = [0.0] * _BINS, 0
    for confidence, right in answers:
        gaps[min(int(confidence * _BINS), _BINS - 1)] += confidence - right
        count += 1
    return sum(map(abs, gaps)) / count


class _Field:
    def __init__(self) -> None:
        self.right = self.total = 0
        self.pairs: Counter[tuple[str, str]] = Counter()
        self.confidences: Counter[tuple[float, bool]] = Counter()
        self.items: Counter[str] = Counter()

    def add(self, comparison: Comparison) -> None:
        gold, given, confidence, items = comparison
        self.total += 1
        self.right += gold == given
        if (gold, given) in self.pairs or (len(self.pairs) < _MAX_PAIRS and len(gold + given) < 400):
            self.pairs[gold, given] += 1
        if confidence is not None:
            self.confidences[round(confidence, 4), gold == given] += 1
        if items:
            self.items.update(gold=items[0].total(), given=items[1].total(), right=(items[0] & items[1]).total())

    def measures(self) -> list[str]:
        """For answers that have a confidence."""
        if not self.confidences:
            return []
        golds, given = Counter[str](), Counter[str]()
        for (gold, answer), count in self.pairs.items():
            golds[gold] += count
            given[answer] += count
        scores = [2 * self.pairs[label, label] / (golds[label] + given[label]) for label in golds]
        half, surest = (self.confidences.total() + 1) // 2, Counter[bool]()
        for threshold in sorted({confidence for confidence, _ in self.confidences}, reverse=True):
            surest.update({right: self.confidences[threshold, right] for right in (True, False)})
            if surest.total() >= half:
                break
        return [
            *(f"  Always {_short(label)}: {_share(count, self.total)}" for label, count in golds.most_common(1)),
            f"  F1, averaged over the labels: {sum(scores) / max(len(scores), 1):.3f}",
            f"  Calibration error: {calibration_error(self.confidences.elements()):.3f}",
            f"  The surest half, with a confidence of {threshold} or more: {_share(surest[True], surest.total())}",
        ]

    def details(self) -> list[str]:
        """A table with a row for each right answer and a column for each given one, or the commonest mistakes."""
        golds = sorted({gold for gold, _ in self.pairs})
        labels = golds + sorted({given for _, given in self.pairs}.difference(golds))
        if len(labels) > _MAX_LABELS or self.pairs.total() < self.total:
            mistakes = [(pair, count) for pair, count in self.pairs.most_common() if pair[0] != pair[1]]
            return [f"  {count:,} x {gold!r:.40} given as {given!r:.40}" for (gold, given), count in mistakes][
                :_MISTAKES_SHOWN
            ]
        rows = [["gold \\ given", *map(_short, labels)]]
        rows += [[_short(gold), *(f"{self.pairs[gold, given]:,}" for given in labels)] for gold in golds]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return ["  ".join(["", row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]


class Scoreboard:
    def __init__(self) -> None:
        self._rows = self._right = 0
        self._fields: dict[str, _Field] = {}

    def add(self, answers: dict[str, Comparison]) -> None:
        """One row's answers, by field."""
        self._rows += 1
        self._right += all(one.gold == one.given for one in answers.values())
        for name, comparison in answers.items():
            if name in self._fields or len(self._fields) < _MAX_PAIRS:
                self._fields.setdefault(name, _Field()).add(comparison)

    def report(self) -> str:
        if not self._rows:
            return "No row has a gold answer."
        lines = [f"Accuracy: {_share(self._right, self._rows)}"]
        if items := sum((field.items for field in self._fields.values()), Counter[str]()):
            lines.append(f"Items of lists: {_f1(items)}")
        for name, field in self._fields.items():
            if name:
                lines.append(f"{_short(name)}: {_share(field.right, field.total)}")
            lines += [f"  {_f1(field.items)}"] if name and field.items else field.measures() + field.details()
        return "\n".join(lines)


def _f1(items: Counter[str]) -> str:
    right, gold, given = items["right"], items["gold"], items["given"]
    precision, recall = right / max(given, 1), right / max(gold, 1)
    return f"F1 {2 * right / (gold + given):.3f}, with a precision of {precision:.1%} and a recall of {recall:.1%}"


def _share(right: int, total: int) -> str:
    return f"{right / total:.1%} ({right:,} of {total:,})"


def _short(label: str) -> str:
    shown = label if label.isprintable() else ascii(label)
    return shown if len(shown) <= 24 else shown[:23] + "…"
