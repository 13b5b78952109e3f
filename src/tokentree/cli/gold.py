"""Accuracy and confusion tables, for `--gold`."""

from collections import Counter

NO_ANSWER = "(error)"
_MAX_LABELS = 12  # A field with more is free text, or too wide for a table.
_MAX_PAIRS = 10_000
_MISTAKES_SHOWN = 5


class _Tally:
    def __init__(self) -> None:
        self.right = self.total = 0
        self.pairs: Counter[tuple[str, str]] = Counter()

    def add(self, gold: str, given: str) -> None:
        self.total += 1
        self.right += gold == given
        if (gold, given) in self.pairs or (len(self.pairs) < _MAX_PAIRS and len(gold + given) < 400):
            self.pairs[gold, given] += 1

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
        self._fields: dict[str, _Tally] = {}

    def add(self, answers: dict[str, tuple[str, str]]) -> None:
        """One row's gold and given answers, by field."""
        self._rows += 1
        self._right += all(gold == given for gold, given in answers.values())
        for name, pair in answers.items():
            if name in self._fields or len(self._fields) < _MAX_PAIRS:
                self._fields.setdefault(name, _Tally()).add(*pair)

    def report(self) -> str:
        if not self._rows:
            return "No row has a gold answer."
        lines = [f"Accuracy: {_share(self._right, self._rows)}"]
        for name, tally in self._fields.items():
            if name:
                lines.append(f"{_short(name)}: {_share(tally.right, tally.total)}")
            lines += tally.details()
        return "\n".join(lines)


def _share(right: int, total: int) -> str:
    return f"{right / total:.1%} ({right:,} of {total:,})"


def _short(label: str) -> str:
    shown = label if label.isprintable() else ascii(label)
    return shown if len(shown) <= 24 else shown[:23] + "…"
