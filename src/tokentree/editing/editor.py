"""An edit from start to end: find the places, rewrite them, check them, and try again where they fail."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from numbers import Integral
from typing import Any

from ..encoding import utf8
from ..errors import ContextError, EditError, IncompleteError, InputError, RemoteError
from ..options import Options
from ..results import Completion
from .answers import similarity
from .calls import Calls, LanguageModel, OnProgress
from .choosing import Chooser
from .document import Document, Replacement
from .fitting import Fitted
from .guards import faults
from .imports import import_replacements
from .instruction import Instruction
from .locating import Locator
from .parts import Part
from .places import SHORT, Place, fits, whereabouts
from .results import EditResult
from .rewriting import Draft, Rewriter, hesitation
from .scopes import Scope, resolve
from .snippets import snippet_places

MAX_TEXT = 16 << 20
MAX_INSTRUCTION = 100_000
_PIECE = 4000  # The most characters to rewrite at once, where the text can be split further.
_SHORT_TEXT = 2500
_ATTEMPTS = 3
_RELATED = 0.4  # The last try, a single statement, must be this similar to the old one.
_OWN_OPTIONS = "stop", "suffix", "regex", "schema", "grammar", "choices", "tools"


def edit(
    model: LanguageModel,
    text: str,
    instruction: str = "",
    *,
    snippet: str | None = None,
    scope: Scope = "auto",
    filename: str | None = None,
    check: bool = True,
    on_progress: OnProgress | None = None,
    **options: Any,
) -> EditResult:
    """Apply an instruction or merge a snippet, rewriting only the parts of `text` that it concerns."""
    options = {name: value for name, value in options.items() if value is not None}
    _check_arguments(text, instruction, snippet, scope, filename, options)
    calls, document = Calls(model, options, on_progress), Document(text, filename)
    editor = _Editor(calls, document, scope, check=check)
    return editor.run(editor.places(Instruction(instruction), snippet))


def _check_arguments(
    text: str,
    instruction: str,
    snippet: str | None,
    scope: object,
    filename: str | None,
    options: Mapping[str, Any],
) -> None:
    limits = (
        ("the text", text, MAX_TEXT),
        ("the instruction", instruction, MAX_INSTRUCTION),
        ("snippet", "" if snippet is None else snippet, MAX_TEXT),
        ("filename", "" if filename is None else filename, MAX_INSTRUCTION),
    )
    for name, value, limit in limits:
        if len(utf8(value, name)) > limit:
            raise InputError(f"{name} has more than {limit:,} bytes, which is the most that edit takes")
    if not instruction.strip() and not (snippet or "").strip():
        raise InputError("say what to change: give an instruction or a snippet")
    is_range = (
        isinstance(scope, tuple | list) and len(scope) == 2 and all(isinstance(one, Integral) for one in scope)
    )
    if not is_range and not (isinstance(scope, str) and scope):
        raise InputError(
            f"scope is 'auto', 'whole', a definition's name or (first_line, last_line), not {scope!r:.40}"
        )
    if own := [name for name in _OWN_OPTIONS if name in options]:
        raise InputError(f"edit finds the end of the file itself, so it cannot take {own[0]}; use generate")
    if options.get("prediction") and scope not in ("auto", "whole"):
        raise InputError("a prediction stands for the whole new text, so it cannot go with a narrower scope")
    Options.parse(options)


class _Editor:
    def __init__(self, calls: Calls, document: Document, scope: Scope, *, check: bool) -> None:
        self._calls = calls
        self._document = document
        self._scope = "whole" if calls.options.get("prediction") else scope
        self._check = check
        # At about two characters a token in the worst case, a piece then fits twice with room to spare.
        self._limit = min(_PIECE, (calls.model.context or 2 * _PIECE) // 2)
        self._rewriter = Rewriter(calls, document, hoists=self._scope == "auto")
        self._last_tries: dict[Place, EditError] = {}

    def places(self, instruction: Instruction, snippet: str | None) -> list[Place]:
        document, scope = self._document, self._scope
        if scope == "whole" or (scope == "auto" and self._is_short()):
            return [Place(Part(0, len(document.lines), "file", -1), instruction, snippet=snippet)]
        region = document.root if scope == "auto" else resolve(document, scope)
        small = region.size <= SHORT or region.kind in ("function", "block")
        if scope != "auto" and small and fits(document, region, self._limit):
            return [Place(region, instruction, snippet=snippet)]
        if snippet is not None and snippet.strip():
            return snippet_places(document, region, snippet, instruction, self._limit)
        return Locator(self._calls, document, region, self._limit).places(instruction)

    def run(self, places: Sequence[Place]) -> EditResult:
        accepted = {place: [draft] for place in places if (draft := self._rewriter.certain(place))}
        _, refused = self._sift(accepted)
        if refused:
            place, fault = next(iter(refused.items()))
            raise self._refusal(place, fault, accepted)
        pending = {place: "" for place in places if place not in accepted}
        for attempt in range(1, _ATTEMPTS + 1):
            if pending:
                pending = self._attempt(pending, accepted, attempt)
        ordered = dict(sorted(accepted.items(), key=lambda item: item[0].part.start))
        count = max(map(len, ordered.values()), default=1)
        results = [
            self._result({place: drafts[min(rank, len(drafts) - 1)] for place, drafts in ordered.items()})
            for rank in range(count)
        ]
        self._warn_of_leftovers(ordered)
        return replace(results[0], alternatives=list(results))

    def _is_short(self) -> bool:
        document = self._document
        return not document.text.strip() or (len(document.lines) <= SHORT and len(document.text) <= _SHORT_TEXT)

    def _attempt(
        self, pending: Mapping[Place, str], accepted: dict[Place, list[Draft]], attempt: int
    ) -> dict[Place, str]:
        """Moves the good answers into `accepted`. Returns what to try next, each with the fault to mention."""
        last = attempt == _ATTEMPTS
        answers, again = {}, {}
        for place, answer in self._rewriter.rewrite(pending).items():
            if not isinstance(answer, IncompleteError):
                answers[place] = answer
            elif place.begun:
                accepted[place] = self._unchanged(place)
            elif place in self._last_tries:
                raise self._last_tries[place]
            elif attempt > 1 or place.part.kind == "file" or "max_tokens" in self._calls.options:
                raise answer
            else:
                again[place] = "did not end properly"
        good, refused = self._sift(answers)
        for place, fault in refused.items():
            if place.begun:  # The model's own answer was to change nothing.
                accepted[place] = self._unchanged(place)
                continue
            if attempt == 1:
                again[place] = fault
                continue
            error = self._last_tries.get(place) or self._refusal(place, fault, {**accepted, **answers})
            if last or not (narrower := self._narrowed(place)):
                raise error
            again[narrower], self._last_tries[narrower] = "", error
        for place, drafts in good.items():
            if place in self._last_tries and not self._is_plausible(drafts[0].fitted.replacement):
                raise self._last_tries[place]
            other = None if last else self._after_no_change(place, drafts[0], accepted | good)
            if other:
                again[other] = ""
            if not other or other.part is not place.part:
                accepted[place] = drafts
        return again

    def _sift(self, answers: Mapping[Place, list[Draft]]) -> tuple[dict[Place, list[Draft]], dict[Place, str]]:
        """The drafts that pass the guards, and the fault of each place that has none."""
        if not self._check:
            return dict(answers), {}
        good: dict[Place, list[Draft]] = {}
        refused: dict[Place, str] = {}
        for rank in range(max(map(len, answers.values()), default=0)):
            drafts = {place: ranked[rank] for place, ranked in answers.items() if rank < len(ranked)}
            found = faults(self._document, {place: one.fitted.replacement for place, one in drafts.items()})
            refused = found | refused
            for place in drafts.keys() - found.keys():
                good.setdefault(place, []).append(drafts[place])
        return good, {place: fault for place, fault in refused.items() if place not in good}

    def _after_no_change(self, place: Place, draft: Draft, others: Mapping[Place, object]) -> Place | None:
        """Another way to try a place that came back as it was."""
        one = draft.fitted.replacement
        if list(one.lines) != self._document.lines[one.start : one.end]:
            return None
        copied = draft.completion if self._calls.tokenizer and not place.begun else None
        if copied and (begun := hesitation(copied)):
            return replace(place, begun=begun)
        second = place.runner_up
        if second and not any(other.part.start < second.end and second.start < other.part.end for other in others):
            return replace(place, part=second, runner_up=None, begun="", optional=True)
        return None

    def _is_plausible(self, replacement: Replacement) -> bool:
        old, new = self._document.lines[replacement.start : replacement.end], list(replacement.lines)
        return new != old and similarity(new, old) >= _RELATED

    def _unchanged(self, place: Place) -> list[Draft]:
        part = place.part
        return [Draft(Fitted(Replacement(part.start, part.end, self._document.lines[part.start : part.end])))]

    def _narrowed(self, place: Place) -> Place | None:
        """The one statement that the model says must change, where one could be enough."""
        instruction = place.instruction
        broad = instruction.everywhere or instruction.restructures or instruction.says("renam|and\\b")
        if broad or place.optional or place.inserts or place.snippet is not None or place.part.kind == "file":
            return None
        try:
            statement = Chooser(self._calls, self._document, instruction, self._limit).statement(place.part)
        except (ContextError, RemoteError):  # The fault that led here says more than this would.
            return None
        return replace(place, part=statement, optional=True) if statement else None

    def _refusal(self, place: Place, fault: str, answers: Mapping[Place, list[Draft]]) -> EditError:
        refused = self._document.edited(drafts[0].fitted.replacement for drafts in answers.values())
        where = "" if place.part.kind == "file" else f" of {whereabouts(place.part)}"
        return EditError(f"the edit was refused: the new text{where} {fault}", refused.text)

    def _result(self, drafts: Mapping[Place, Draft]) -> EditResult:
        document = self._document
        replacements = [draft.fitted.replacement for draft in drafts.values()]
        if self._scope == "auto" and not self._is_short():
            offered = [line for one in drafts.values() for line in one.fitted.imports]
            replacements += import_replacements(self._calls, document, replacements, offered)
        new = document.edited(replacements)
        if self._check and len(replacements) > 1 and not document.syntax.errors and new.syntax.errors:
            raise EditError(
                f"the edit was refused: together its changes are not valid {new.language.name}", new.text
            )
        changes = document.changes(replacements)
        written = _combined([draft.completion for draft in drafts.values() if draft.completion], self._calls)
        inherited: dict[str, Any] = {one.name: getattr(written, one.name) for one in fields(Completion)}
        inherited["text"] = new.text
        return EditResult(
            **inherited,
            diff=document.diff(changes, new.text),
            changes=changes,
            parts=[whereabouts(place.part) for place in drafts],
        )

    def _warn_of_leftovers(self, accepted: Mapping[Place, list[Draft]]) -> None:
        lines = [
            place.part.start + offset + 1
            for place, drafts in accepted.items()
            if (swap := place.instruction.substitution) and place.optional and not swap.pattern.search(swap.new)
            for offset, line in enumerate(drafts[0].fitted.replacement.lines)
            if swap.pattern.search(line)
        ]
        if lines:
            warnings.warn(f"the model kept the old text at line {', '.join(map(str, lines[:10]))}", stacklevel=2)


def _combined(completions: Sequence[Completion], calls: Calls) -> Completion:
    """The answers for all places as one."""
    if not completions:
        return Completion("", [], "stop", calls.stats)
    totals = [one.logprob for one in completions if one.logprob is not None]
    scored = [one.logprobs for one in completions if one.logprobs is not None]
    return replace(
        completions[0],
        tokens=[token for one in completions for token in one.tokens],
        stats=calls.stats,
        logprob=sum(totals) if totals and calls.options.keys() & {"logprobs", "beams", "trace"} else None,
        logprobs=[entry for one in scored for entry in one] if "logprobs" in calls.options else None,
        alternatives=[],
        _read=None,
    )
