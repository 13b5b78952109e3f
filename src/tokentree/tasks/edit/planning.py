"""The changes that need no writing. The model says whether the instruction is one, and with what it is done."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import regex

from ..language_model import turn
from .calls import CLEAR, T
from .document import Document, Replacement
from .guards import damage
from .instruction import Instruction
from .moving import destinations, moved
from .names import looks_like_code, name_of, renamed, uses
from .parts import Part
from .pieces import Piece
from .view import quotes, whole_word, words

_KINDS = (
    "Rename an identifier",
    "Move a function, or take a method out of its class",
    "Delete a whole function or class",
    "Repeat a change everywhere",
    "Change or add something",
)
_WORTH_ASKING = 0.1  # A kind of change that is this likely gets a question of its own.
_MOST_OPTIONS = 100
_MOST_STEPS = _MOST_QUOTES = 20
# A quote does not start or end inside a word. Only scripts with capitals are sure to part their words by spaces.
_WORD_START, _WORD_END = r"(?!(?<=[\p{Cased}\d_])[\p{Cased}\d])", r"(?!(?<=[\p{Cased}\d])[\p{Cased}\d_])"


@dataclass
class Step:
    said: str
    """What was done, as the model is told. It is empty for a step that covers the rest of the instruction."""
    edited: dict[Document, Document] = field(default_factory=dict)
    part: str = ""
    leaves: Callable[[Piece], object] | None = None
    """Says which pieces are left for the model to rewrite."""

    def changes(self, name: str) -> bool:
        return any(old.name == name and old.lines != new.lines for old, new in self.edited.items())


def _having(pattern: str | None) -> Callable[[Piece], object] | None:
    return None if pattern is None else lambda piece: re.search(pattern, piece.text)


class Planner:
    def __init__(self, instruction: Instruction, documents: Sequence[Document]) -> None:
        self._instruction, self._done, self._documents = instruction, instruction.done, documents
        self._lines = [line for document in documents for line in document.lines]
        self._words = [word for word in words(instruction.text) if word.replace("$", "_").isidentifier()]

    def next_step(self) -> Step | None:
        if len(self._done) == _MOST_STEPS:
            return None
        *shares, writing = self._instruction.ask(f"What does it ask for{' next' * bool(self._done)}?", _KINDS)
        shares[0] += shares[-1]  # A rename is also a change that is repeated.
        shares[-1] *= shares[-1] > writing
        if step := self._replace(everywhere=shares[-1] >= CLEAR):
            return step
        for share, kind in zip(shares, (self._rename, self._move, self._delete, self._repeat), strict=True):
            if share >= _WORTH_ASKING and (step := kind()) and step.said not in self._done:
                return step
        return None

    def _clearly(self, options: dict[str, T], otherwise: str) -> T | None:
        """The option that the model picks by a clear margin."""
        if not options:
            return None
        options = dict(list(options.items())[:_MOST_OPTIONS])
        shares = self._instruction.ask("What exactly does it ask for?", [*options, otherwise])
        return next((one for one, share in zip(options.values(), shares, strict=False) if share >= CLEAR), None)

    def _has(self, term: str) -> bool:
        return any(term in line for line in self._lines)

    def _word(self, question: str, without: str = "") -> str:
        """The word of the instruction that answers the question."""
        options = [f"`{word}`" for word in self._words if word != without]
        if len(options) < 2:
            return "".join(options).strip("`")
        request = f"{self._instruction.preamble}{question} Answer with the name alone."
        shares = self._instruction.calls.weigh(turn(request), options)
        return options[shares.index(max(shares))].strip("`")

    def _rename(self) -> Step | None:
        old = self._word("What is the old name?")
        new, found = self._word("What is the new name?", old), uses(self._documents, old)
        scopes = {use.scopes[-1]: name_of(use.scopes[-1]) or "the top level" for use in found if use.declares}
        verb = f"Rename `{old}` to `{new}`"
        named = {one: name for one, name in scopes.items() if not one or name.split(".")[-1] in self._words}
        options = {f"{verb} only in {name}": [one] for one, name in named.items() if len(scopes) > 1}
        chosen = self._clearly({verb + " everywhere" * bool(options): list(scopes)} | options, "Something else")
        if not new or chosen is None:
            return None
        if edited := chosen and renamed(found, chosen, new):
            return Step(f"`{old}` is renamed to `{new}` wherever it is used.", edited, old)
        return Step(f"`{old}` is renamed to `{new}`.", leaves=_having(whole_word(old)))

    def _named(self) -> dict[str, tuple[Document, list[Part]]]:
        """The definitions that the instruction names. A getter and its setter go by one name."""
        found: dict[str, tuple[Document, list[Part]]] = {}
        for document in self._documents:
            for part in document.named:
                if part.name in self._words and part.kind in ("function", "class") and document.stands_alone(part):
                    label = f"`{'.'.join(part.path)}`" + f" of {document.name}" * (len(self._documents) > 1)
                    found.setdefault(label, (document, []))[1].append(part)
        return found

    def _delete(self) -> Step | None:
        steps = {}
        for label, (document, parts) in self._named().items():
            edited = {document: document.edited(map(document.removal, parts))}
            steps[f"Delete the whole of {label}"] = Step(f"{label} is deleted.", edited, ".".join(parts[0].path))
        for word in filter(looks_like_code, self._words):
            if not self._has(word):
                steps[f"Delete the whole of `{word}`"] = Step(f"`{word}` is deleted.")
        steps = {option: step for option, step in steps.items() if step.said not in self._done}
        if len(steps) > 1:  # Several may be right, and would then share the probability.
            first = self._instruction.pick("What exactly does it ask for?", {one: one for one in steps})
            steps = {first: steps[first]}
        return self._clearly(steps, "Remove or change only something inside it")

    def _move(self) -> Step | None:
        named = self._named()
        owners = {parts[0].parent for _, parts in named.values()}
        moves = {
            f"Move {label} {where}": (document, parts[0], place)
            for label, (document, parts) in named.items()
            for where, place in destinations(document, parts[0], self._documents, self._words).items()
            if len(parts) == 1 and parts[0] not in owners
        }
        if not (option := self._clearly({one: one for one in moves}, "Change it, and leave it where it is")):
            return None
        edited, pattern = moved(*moves[option])
        return Step(f"{option}, and update its calls.", edited, ".".join(moves[option][1].path), _having(pattern))

    def _replace(self, *, everywhere: bool) -> Step | None:
        """One quoted text for another, if it is there once or is to change everywhere."""
        changes = {}
        for old, new in pairwise(quotes(self._instruction.text)[:_MOST_QUOTES]):
            pattern = regex.compile(_WORD_START + regex.escape(old) + _WORD_END)
            count = sum(len(pattern.findall(line)) for line in self._lines if old in line)
            said = f"`{old}` is replaced with `{new}`."
            if (count == 1 or (count and everywhere)) and said not in self._done:
                changes[f"Replace `{old}` with `{new}`"] = said, old, pattern, new
        if not (change := self._clearly(changes, "Something else")):
            return None
        said, old, pattern, new = change
        edited = {}
        for one in self._documents:
            rows = ((at, pattern.sub(lambda _: new, line)) for at, line in enumerate(one.lines) if old in line)
            edited[one] = one.edited(Replacement(at, at + 1, [line]) for at, line in rows)
        if any(damage(*pair, self._instruction) for pair in edited.items()):  # It may need quoting.
            return Step(said, leaves=_having(re.escape(old)))
        return Step(said, edited, old)

    def _repeat(self) -> Step:
        terms = [*quotes(self._instruction.text), *filter(looks_like_code, self._words)][:_MOST_OPTIONS]
        options = {f"Only those that have `{term}`": _having(re.escape(term)) for term in terms if self._has(term)}
        if any(part.kind == "function" for document in self._documents for part in document.named):
            options["Each function"] = lambda piece: piece.owner.kind == "function"
        options["Any of them"] = bool
        return Step("", leaves=self._instruction.pick("Which parts of the file change?", options))
