"""Having the model rewrite places, in shared passes, each with its old text as the prediction."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import ContextError, IncompleteError
from ..options import Default, Request
from ..results import Completion
from ..text.prompts import check_size
from .answers import begun_answer, free_answer
from .calls import Calls
from .document import Document, Replacement
from .fitting import Fitted, deletion, fit
from .places import Place, whereabouts
from .prompts import Question, question
from .substituting import substituted, substitution_regex, sure_occurrences

_SPARE_TOKENS = 512  # What an answer may have beyond the length of its request.
_HOSTED_THOUGHT = 4096  # A hosted model may reason unasked, and that counts against the limit.
_WORTH_TRYING = math.log(0.05)
_ELISIONS = "... existing code", "... rest of", "rest of the code", "rest of the file", "# ...", "// ..."


@dataclass(frozen=True)
class Draft:
    """One answer for a place."""

    fitted: Fitted
    completion: Completion | None = None


def hesitation(completion: Completion[Any]) -> str:
    """Of an answer that only copied its text: its start, up to the likeliest token that would have changed it."""
    entries = completion.logprobs or []
    data = b"".join(entry.bytes for entry in entries)
    if not data.startswith(completion.text.encode()):  # They are those of a healed start, or of reasoning.
        return ""
    best, begun, at = _WORTH_TRYING, b"", 0
    for entry in entries:
        for other in entry.top:
            differs = other.bytes.strip() and not data[at:].lstrip().startswith(other.bytes.strip())
            inside = 0 < at < len(completion.text.rstrip().encode()) and b"`" not in other.bytes
            if differs and inside and other.logprob > best:
                best, begun = other.logprob, data[:at] + other.bytes
        at += len(entry.bytes)
    return begun.decode(errors="ignore")


def _after(text: str, begun: str) -> str:
    """What is left of `text` after the start that it shares with `begun`."""
    return text[next((at for at, one in enumerate(begun) if text[at : at + 1] != one), len(begun)) :]


class Rewriter:
    """`hoists` says whether imports may go to the top of the file."""

    def __init__(self, calls: Calls, document: Document, *, hoists: bool) -> None:
        self._calls = calls
        self._document = document
        self._hoists = hoists

    def rewrite(self, places: Mapping[Place, str]) -> dict[Place, list[Draft] | IncompleteError]:
        """Each place comes with the fault of its last answer, if any. It gets a draft for each of `n` samples."""
        questions = {place: question(self._document, place, fault) for place, fault in places.items()}
        requests = [self._request(place, asked, places[place]) for place, asked in questions.items()]
        steps = [self._step(place, again=bool(fault)) for place, fault in places.items()]
        completions = self._calls.generate(steps, requests, sum(len(asked.body) for asked in questions.values()))
        results: dict[Place, list[Draft] | IncompleteError] = {}
        for (place, asked), completion in zip(questions.items(), completions, strict=True):
            try:
                results[place] = [self._draft(place, asked, one) for one in completion.alternatives or [completion]]
            except IncompleteError as error:
                results[place] = error
        return results

    def certain(self, place: Place) -> Draft | None:
        """The result for a place that leaves the model nothing to decide."""
        part, swap = place.part, place.instruction.substitution
        if place.action == "delete":
            return Draft(Fitted(deletion(self._document, part)))
        if place.action == "substitute" and swap and all(sure_occurrences(self._document, part, swap)):
            lines = [substituted(line, swap) for line in self._document.lines[part.start : part.end]]
            return Draft(Fitted(Replacement(part.start, part.end, lines)))
        return None

    def _step(self, place: Place, *, again: bool) -> str:
        name = whereabouts(place.part)
        step = f"Writing {place.action.split()[1]} {name}" if place.inserts else f"Rewriting {name}"
        return f"{step} again" if again else step

    def _request(self, place: Place, asked: Question, fault: str) -> Request:
        calls = self._calls
        system = asked.system
        if not calls.tokenizer and place.snippet is None:
            system += f" Put it between two lines of {asked.closing}."
        options: dict[str, Any] = {"max_tokens": Default(self._room(asked))}
        prediction = asked.body
        swap = place.instruction.substitution if place.action == "substitute" else None
        if swap:
            prediction = substituted(prediction, swap)
        if not calls.tokenizer:
            options["prediction"] = None if place.inserts else Default(prediction)
        else:
            if calls.model.predicts and not place.inserts:
                options["prediction"] = Default(_after(prediction, place.begun) + asked.closing)
            if swap:
                sure = sure_occurrences(self._document, place.part, swap)
                options["regex"] = substitution_regex(asked.body, swap, sure) + asked.closing
            else:
                options["stop"] = asked.stop
            if not place.optional and not place.inserts and place.part.kind != "file":
                options["logprobs"] = Default(2)  # For `hesitation`.
            if "in place of" in fault:
                options["banned"] = [text for text in _ELISIONS if text not in asked.body + place.instruction.text]
        return Request(
            calls.messages(system, asked.request, f"{asked.opening}\n{place.begun}"), **{**options, **calls.options}
        )

    def _room(self, asked: Question) -> int:
        """The most tokens that an answer may take."""
        calls, context = self._calls, self._calls.model.context
        if not calls.tokenizer or not context:
            return calls.count(asked.request) + _SPARE_TOKENS + _HOSTED_THOUGHT
        check_size(calls.tokenizer, len(asked.request), context)
        body, request = calls.count(asked.body), calls.count(asked.request)
        if body + request >= context:
            raise ContextError(
                f"the text to rewrite has {body:,} tokens and must fit in the context twice, but that holds "
                f"{context:,}; give a smaller scope, or load the model with a larger context"
            )
        return body + request + _SPARE_TOKENS

    def _draft(self, place: Place, asked: Question, completion: Completion) -> Draft:
        tokenizer, text = self._calls.tokenizer, place.begun + completion.text
        if completion.finish_reason != "stop":
            count = len(completion.tokens) or completion.stats.completion_tokens
            advice = "raise max_tokens or the context, or use a stronger model"
            raise IncompleteError(f"the edit was cut short after {count:,} tokens; {advice}", text)
        may_shrink = place.inserts or place.instruction.removes or place.instruction.restructures
        if tokenizer:
            closed = not completion.tokens or completion.tokens[-1] not in tokenizer.vocabulary.ends
            lines = begun_answer(asked, text, closed=closed and place.action != "substitute", may_shrink=may_shrink)
        else:
            lines = free_answer(asked, text, may_shrink=may_shrink)
        return Draft(fit(self._document, place, lines, asked.margin, hoists=self._hoists), completion)
