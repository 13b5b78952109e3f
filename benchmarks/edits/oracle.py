"""Whether `edit` ever stands in the way: a scripted model answers rightly, from only what it is shown and asked."""

import argparse
import difflib
import random
import re
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path
from typing import Any

import tokentree
from tokentree import Choice, Completion, Stats
from tokentree.tasks.edit import edit_files
from tools.assets import release

from ..common import table, tokenizer
from .accuracy import Replay
from .public import canitedit
from .releases import BENCHMARK, HELD_OUT, TRAINING, Releases

_SUFFIXES = ".py", ".pyi", ".js", ".css", ".c", ".html", ".txt"


class Oracle:
    """Knows the old and the new text. It names each part with or beside a change, and writes those parts."""

    context, predicts = 8192, True

    def __init__(self, old: str, new: str) -> None:
        self.tokenizer = tokenizer()
        self._old, self._new = (re.split(r"\r\n|\r|\n", text.removesuffix("\n")) for text in (old, new))
        self._kept: dict[int, int] = {len(self._old): len(self._new)}
        self._needed: set[int] = set()
        filled = [row for row, line in enumerate(self._old) if line.strip()]
        for tag, start, end, first, last in difflib.SequenceMatcher(
            None, self._old, self._new, False
        ).get_opcodes():
            if tag == "equal":
                self._kept |= dict(zip(range(start, end), range(first, last), strict=True))
            else:
                before, after = [row for row in filled if row < start], [row for row in filled if row >= end]
                self._needed |= {*before[-1:], *(row for row in filled if start <= row < end), *after[:1]}
        self._chosen: set[int] = set()
        self._picked: set[int] = set()
        self._at = self._written = 0

    def choose_many(self, prompts: Any, options: list[str], **_: Any) -> Any:
        question = prompts[0][-1]["content"]
        if "part must change" in question:
            answer = self._part(question, options)
        elif "What does it ask for" in question:
            answer = options[-1]  # The change has to be written.
        else:
            answer = options[0]  # The instruction is in English, all that is written is meant, and none is broken.
        yield Choice(answer, {answer: 1.0}, Stats())

    def stream(self, messages: Any, **options: Any) -> Any:
        found = re.search(r"(?ms)^(```+)\w*\n(.*?)^\1$", messages[-2]["content"])
        lines = self._rewrite(found[2]) if found and "whole updated" not in messages[-2]["content"] else self._new
        text = "\n".join(lines).removeprefix(messages[-1]["content"].partition("\n")[2])
        stop = options["stop"]
        return nullcontext(Replay(Completion(text.partition(stop)[0], [], "stop", Stats(), stop=stop)))

    def _part(self, question: str, options: list[str]) -> str:
        for first, last in re.findall(r"\(lines (\d+)-(\d+)\)", question.rpartition("Which other")[0]):
            self._chosen |= set(range(int(first) - 1, int(last)))
        spans = {one: re.search(r"\(lines (\d+)-(\d+)\)$", one) for one in options}
        rows = {one: set(range(int(span[1]) - 1, int(span[2]))) for one, span in spans.items() if span}
        left = self._needed - self._chosen
        useful = [one for one in rows if rows[one] & left]
        if not useful:
            return next((one for one in options[::-1] if ("not shown" in one) == bool(left)), options[0])
        answer = min(useful, key=lambda one: len(rows[one]))
        self._picked = rows[answer]
        return answer

    def _rewrite(self, shown: str) -> list[str]:
        """Parts are asked for from the top down."""
        old, new, lines = self._old, self._new, shown.split("\n")[:-1]
        chosen = self._chosen | self._picked
        starts = [row for row in sorted(chosen) if row >= self._at and old[row : row + len(lines)] == lines]
        if not starts:
            return lines
        end = starts[0] + len(lines)
        following = next((row for row in range(end, len(old)) if old[row].strip()), len(old))
        first, gap = self._written + starts[0] - self._at, old[end:following]
        cuts = [at for at in range(first, len(new) + 1) if new[at : at + len(gap)] == gap] or [len(new)]
        if following in chosen:  # The next part is rewritten too, and begins as it is indented.
            margin = re.match(r"\s*", old[following])[0]
            fits = (at for at in cuts if re.match(rf"{margin}\S", "".join(new[at + len(gap) :][:1])))
            cuts = [at for at in fits if new[at - 1].strip()] or cuts
        aim = self._kept[min(row for row in self._kept if row >= following)] - len(gap)
        self._at, self._written = end, min(cuts, key=lambda at: abs(at - aim))
        return new[first : self._written]


def released_changes(releases: Releases) -> list[tuple[str, str, str]]:
    """The name and both texts of each file of up to 3,000 lines that differs between two releases."""
    found = []
    for name, versions in releases.items():
        for old, new in pairwise(release(name, version) for version in versions):
            for file in sorted(one.relative_to(old) for one in old.rglob("*") if one.suffix in _SUFFIXES):
                if (new / file).is_file():
                    before, after = ((folder / file).read_bytes().decode() for folder in (old, new))
                    found += [(str(file), before, after)] * (before != after and before.count("\n") <= 3000)
    return found


def edited(name: str, old: str, new: str, instruction: str = "Update this for the next release.") -> str:
    """The new text, or the error."""
    try:
        return edit_files(Oracle(old, new), {name: old}, instruction)[name].text
    except tokentree.Error as error:
        return f"{type(error).__name__}: {error}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("canitedit", type=Path, nargs="?", help="the tasks, as gzipped JSON Lines")
    parser.add_argument("--seed", type=int, default=0, help="picks the 200 changes")
    arguments, rows = parser.parse_args(), []
    if arguments.canitedit:
        tasks = canitedit(arguments.canitedit)
        right = sum(one.is_right(edited(one.filename, one.text, one.after, one.instruction)) for one in tasks)
        rows.append(["CanItEdit: the tests pass", right, len(tasks)])
    changes = random.Random(arguments.seed).sample(released_changes(BENCHMARK | TRAINING | HELD_OUT), 200)
    wrong = [name for name, old, new in changes if edited(name, old, new) != new]
    rows.append(["Changes between releases: byte for byte", len(changes) - len(wrong), len(changes)])
    table(f"With a scripted model. Not reproduced: {', '.join(wrong) or 'none'}", ["", "right", "of"], rows)


if __name__ == "__main__":
    main()
