"""An edit from start to end: plan it, choose its places, write them, check the result, and send faults back."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...errors import EditError, InputError
from ..language_model import LanguageModel, turn
from .arguments import check_arguments
from .calls import ModelCalls, OnProgress
from .choosing import PlacePicker, new_places
from .conversation import Conversation
from .document import Document, joined
from .guards import outdated_calls
from .instruction import Instruction
from .pieces import Piece, Scope, merged, regions, split
from .planning import Planner, Step
from .results import EditResult, result_of
from .revision import Fault, Revision
from .snippets import snippet_places
from .sources import Source
from .view import best, ranked, shown

Verify = Callable[[dict[str, str]], str | None]

_ATTEMPTS = 3
_COMPLAINT = 2000  # The characters of a check's complaint that the model reads, from its end.


def edit_files(
    model: LanguageModel,
    texts: Mapping[str, str],
    instruction: str = "",
    *,
    snippet: str | None = None,
    scope: Scope = "auto",
    check: bool = True,
    verify: Verify | None = None,
    on_progress: OnProgress | None = None,
    **options: Any,
) -> dict[str, EditResult]:
    """Make one change to several texts. A text that has no name goes by the empty string."""
    options = {name: value for name, value in options.items() if value is not None}
    snippet = "" if snippet is None else snippet
    check_arguments(texts, instruction, snippet, scope, options)
    if verify is not None and not callable(verify):
        raise InputError(f"verify is a function that takes the new text, not {verify!r:.40}")
    calls, sources = ModelCalls(model, options, on_progress), [Source.open(*item) for item in texts.items()]
    if not isinstance(scope, str) and any(source.document.is_notebook for source in sources):
        raise InputError("a notebook is edited by cell, so its scope cannot be a range of lines")
    scope = "whole" if options.get("prediction") else scope
    samples, refusals = [], []
    for sample in range(options.get("n", 1)):
        asked = Instruction(calls, instruction, snippet if snippet.strip() else "")
        try:
            samples.append(_Editor(sources, asked, scope, sample, check).run(verify))
        except EditError as error:
            refusals.append(error)
        if not calls.first:  # Nothing was sampled.
            break
    if not samples:
        raise refusals[0]
    return {name: replace(one, alternatives=[other[name] for other in samples]) for name, one in samples[0].items()}


class _Editor:
    def __init__(
        self, sources: Sequence[Source], instruction: Instruction, scope: Scope, sample: int, check: bool
    ) -> None:
        self._calls, self._instruction, self._scope = instruction.calls, instruction, scope
        self._sources = {source.document.name: source for source in sources}
        documents = [source.document for source in sources]
        self._revision = Revision(documents, instruction, check=check, is_free=scope == "auto")
        self._conversation = Conversation(instruction, sample)
        self._steps: list[Step] = []
        self._pieces: list[Piece] = []
        self._budget = 0

    def run(self, verify: Verify | None) -> dict[str, EditResult]:
        todo, complaint, tried = self._first_places(), "", list[list[list[str]]]()
        while True:
            fault = self._write(todo, complaint) or self._write_callers()
            news = self._revision.edited()
            fault = fault or self._revision.fault(news) or self._verified(news, verify)
            if not fault:
                return {new.name: self._result(new) for new in news}
            tried.append([new.lines for new in news])
            if len(tried) == _ATTEMPTS or tried[-1] in tried[:-1]:
                raise self._refusal(fault, fault.document or news[0])
            complaint = f"The new text {fault.text}"
            if fault.is_from_verify:
                complaint += f"\n\n{self._conversation.diagnosis(complaint)}".rstrip()
            todo = list(fault.places or self._conversation.snippets) or self._choose(complaint)
            # A small model that sees its own faulty answer writes it again.
            self._conversation.forget(todo if fault.is_from_verify else fault.places)

    def _first_places(self) -> list[Piece]:
        calls, scope, snippet = self._calls, self._scope, self._instruction.snippet
        text, is_done = "".join(joined(one.lines) for one in self._revision.documents), False
        if scope != "whole" and not snippet and len(text) > calls.budget(text, least=True):
            self._instruction.translate()
            is_done = scope == "auto" and self._plan()
        pieces, budget = regions(self._revision.documents, scope), calls.budget(text)
        if scope != "whole" and sum(len(one.text) for one in pieces) > budget:
            pieces = [piece for one in pieces for piece in split(one, budget * 3 // 5) or [one]]
        self._pieces, self._budget = pieces, budget
        if snippet:
            self._conversation.snippets = snippet_places(pieces, snippet)
            return list(self._conversation.snippets)
        if scope == "whole":
            return pieces
        todo = [piece for piece in pieces if any(step.leaves and step.leaves(piece) for step in self._steps)]
        return todo if is_done else merged(list(dict.fromkeys(todo + self._choose(""))), budget)

    def _plan(self) -> bool:
        """Takes the steps that need no writing, and says whether they cover the instruction."""
        while step := Planner(self._instruction, self._revision.documents).next_step():
            if (fault := self._revision.take(step.edited)) and fault.document:
                raise self._refusal(fault, fault.document)
            self._steps.append(step)
            if not step.said or self._instruction.ends_with(step.said):
                return True
        return False

    def _choose(self, complaint: str) -> list[Piece]:
        pieces, conversation, revision = self._pieces, self._conversation, self._revision
        if len(pieces) == 1:
            return pieces
        fits = sum(len(one.text) for one in pieces) <= self._budget
        seen = pieces if fits else best(ranked(pieces, f"{self._instruction}\n{complaint}"), self._budget)
        if not conversation.opening:
            done = "".join(f"\nDone already: {said}" for said in self._instruction.done)
            request = f"{shown(seen)}\n\n{self._instruction}{done}"
            conversation.opening = turn(request, "I will make this change one part at a time.")
        written = [place for place in revision.answers if place.lines]
        seen, rest = ([*written, *(one for one in own if not revision.holder(one))] for own in (seen, pieces))
        if self._scope == "auto" and not fits:
            seen += new_places(seen, imports=bool(complaint))
        question = f"{complaint}\n\n" * bool(complaint)
        history = conversation.history(self._calls.count(question) + 512)
        return PlacePicker(self._calls, rest).places(history, question, seen)

    def _write(self, places: Sequence[Piece], note: str) -> Fault | None:
        """Returns a fault if an answer could not be read."""
        unread: dict[Piece, str] = {}
        for place in places:
            if self._revision.holder(place) in (None, place):
                try:
                    lines = self._conversation.write(place, note)
                except EditError as error:
                    unread[place], lines = str(error), place.lines
                self._revision.put(place, lines, self._conversation.snippets.get(place, ""))
        return next((Fault(text, place.document, list(unread)) for place, text in unread.items()), None)

    def _write_callers(self) -> Fault | None:
        """A function that takes other arguments now is written together with the code that calls it."""
        revision, pieces = self._revision, self._pieces if self._scope == "auto" else []
        for name, head in outdated_calls(revision.documents, revision.edited()).items():
            callers = [one for one in pieces if re.search(rf"(?<![\w$]){re.escape(name)}\(", one.text)]
            unwritten = [one for one in callers if not revision.holder(one)]
            if fault := self._write(unwritten, f"The calls of `{name}` must now fit `{head}`"):
                return fault
        return None

    def _verified(self, news: Sequence[Document], verify: Verify | None) -> Fault | None:
        complaint = verify({new.name: self._sources[new.name].saved(new)[0] for new in news}) if verify else None
        if not isinstance(complaint, str | None):
            raise InputError(f"verify must return None or its complaint as a string, not {complaint!r:.40}")
        return Fault(f"fails the check:\n{complaint.strip()[-_COMPLAINT:]}") if complaint is not None else None

    def _refusal(self, fault: Fault, new: Document) -> EditError:
        where = f" of {new.name}" if fault.document and len(self._sources) > 1 else ""
        text, _ = self._sources[new.name].saved(new)
        return EditError(f"the edit was refused: the new text{where} {fault.text}", text)

    def _result(self, new: Document) -> EditResult:
        source, completions = self._sources[new.name], self._conversation.completions
        places = [place for place in self._revision.answers if place.document.name == new.name]
        parts = [step.part for step in self._steps if step.changes(new.name)] + [place.label for place in places]
        written = [completions[place] for place in places]
        return result_of(new.name, source.text, *source.saved(new), parts, written, self._calls.stats)
