"""The model's answers so far: the texts that they make, and what is wrong with those."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from .document import Document, joined
from .fitting import Fitted, fit
from .guards import damage, lost_name, newly_undefined
from .imports import standard_imports, with_imports
from .instruction import Instruction
from .languages import PYTHON
from .losses import loss, overlaid, tidied
from .pieces import Piece
from .view import has_word


@dataclass(frozen=True)
class Fault:
    text: str
    """Worded to follow "the new text"."""
    document: Document | None = None
    places: Sequence[Piece] = ()
    """Those to write again, if that is known."""

    @property
    def is_from_verify(self) -> bool:
        """A guard finds its fault in one document. The caller's check judges them all together."""
        return self.document is None


class Revision:
    """`is_free` says that no scope holds the change in, so that it may reach other definitions and the imports."""

    def __init__(
        self, originals: Sequence[Document], instruction: Instruction, *, check: bool, is_free: bool
    ) -> None:
        self._originals, self._instruction, self._check, self._is_free = originals, instruction, check, is_free
        self.documents = list(originals)
        """The texts after the planned steps. The answers are all changes to these."""
        self.answers: dict[Piece, Fitted] = {}
        self._news: list[Document] = []
        """The texts with the answers, kept until the next one so that they are parsed once."""

    def take(self, edited: Mapping[Document, Document]) -> Fault | None:
        """Applies a planned step."""
        self.documents = [edited.get(one, one) for one in self.documents]
        faults = ((damage(old, new, self._instruction), new) for old, new in edited.items() if self._check)
        return next((Fault(text, new) for text, new in faults if text), None)

    def put(self, place: Piece, lines: list[str], snippet: str) -> None:
        """Takes an answer in the place of any earlier one."""
        document, instruction = place.document, self._instruction
        self.answers.pop(place, None)
        self._news = []
        is_free = (lambda piece: not self.holder(piece)) if self._is_free else None
        answer = self.answers[place] = fit(place, lines, is_free, instruction)
        for at, one in enumerate(answer.replacements if self._check else ()):
            is_echo = snippet and set(one.lines) <= set(snippet.splitlines())
            if is_echo and loss(document, one, (), instruction):
                one = replace(one, lines=overlaid(document.lines[one.start : one.end], one.lines))
            answer.replacements[at] = tidied(document, one, instruction)

    def holder(self, piece: Piece) -> Piece | None:
        """The place whose answer has changed lines of this piece."""
        for place, answer in self.answers.items():
            overlaps = any(piece.overlaps(one.start, one.end) for one in answer.replacements)
            if overlaps and place.document is piece.document:
                return place
        return None

    def edited(self) -> list[Document]:
        self._news = self._news or list(map(self._edited, self._originals, self.documents))
        return self._news

    def fault(self, news: Sequence[Document]) -> Fault | None:
        if not self._check:
            return None
        instruction, answers = self._instruction, self.answers.values()
        written = {line.strip() for answer in answers for one in answer.replacements for line in one.lines}
        for old, new in zip(self.documents, news, strict=True):
            own = {place: answer.replacements for place, answer in self.answers.items() if place.document is old}
            for place, replacements in own.items():
                for one in replacements:
                    if text := loss(old, one, written, instruction):
                        return Fault(text, new, [place])
            if text := damage(old, new, instruction):
                alone = [place for place, one in own.items() if damage(old, old.edited(one), instruction)]
                return Fault(text, new, alone or list(own))
        lost = lost_name(self._originals, news, instruction)
        return Fault(*lost) if lost else None

    def _edited(self, original: Document, document: Document) -> Document:
        answers = [answer for place, answer in self.answers.items() if place.document is document]
        if not answers:
            return document
        new = document.edited(one for answer in answers for one in answer.replacements)
        new = with_imports(new, [line for answer in answers for line in answer.imports])
        if not self._is_free or new.language is not PYTHON:
            return new
        # A name that the old text imported has been taken out on purpose, or else is the guards' affair.
        imports = joined(line for line in original.lines if "import " in line)
        fresh = [name for name in newly_undefined(original, new) if not has_word(imports, name)]
        return with_imports(new, standard_imports(new, fresh))
