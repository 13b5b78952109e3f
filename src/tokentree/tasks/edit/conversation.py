"""The one conversation in which the model reads its view and writes each changed piece."""

from collections.abc import Sequence
from typing import Any

from ...errors import ContextError, IncompleteError
from ...options import Default
from ...results import Completion
from ..language_model import Messages, turn
from .answers import begun_answer, free_answer, tagged_answer
from .document import joined
from .instruction import Instruction
from .languages import MARKDOWN, PLAIN
from .pieces import Piece
from .view import fence_for, words

_SPARE_TOKENS = 1024  # What an answer may have beyond the length of its request.
_HOSTED_THOUGHT = 4096  # A hosted model may reason unasked, and that counts against the limit.
_WORTH_BLOCKS = 4000  # Characters. Below this, copying the text costs a hosted model little.
_DIAGNOSIS_TOKENS = 160
_DIAGNOSE = (
    "The check is right, and is no part of the file. Which line of yours causes this, "
    "and what must it be instead? Answer in two sentences."
)
_BLOCKS = (
    " Or, if few lines change, reply with blocks like this one, each of which must match in just one place:\n"
    "<<<<<<< SEARCH\nwhole lines, copied exactly\n=======\nthe lines to put in their place\n>>>>>>> REPLACE"
)
_MERGER = (
    "You merge an abbreviated edit into a file. The file is in <code> tags and the edit is in <edit> tags. "
    "In the edit, a comment such as `// ... existing code ...` stands for lines that stay as they are. "
    "Reply with the whole merged file in <code> tags, and nothing else."
)


class Conversation:
    def __init__(self, instruction: Instruction, sample: int) -> None:
        self._calls, self._instruction, self._sample = instruction.calls, instruction, sample
        self.opening: Messages = []
        """The view of the texts, unless a single piece is all that there is to see."""
        self.snippets: dict[Piece, str] = {}
        self.completions: dict[Piece, Completion] = {}
        self._turns: dict[Piece, Messages] = {}
        self._answers: dict[Piece, list[str]] = {}

    def history(self, room: int = 0, without: Piece | None = None) -> Messages:
        """The view and the latest turns that leave `room` tokens of the context."""
        turns = [own for place, own in self._turns.items() if place != without and place not in self.snippets]
        left = (self._calls.model.context or 1 << 16) - room - _SPARE_TOKENS // 2 - self._size(self.opening)
        kept: Messages = []
        while turns and (left := left - self._size(turns[-1])) > 0:
            kept[:0] = turns.pop()
        return [*self.opening, *kept] if kept or left > 0 else []

    def forget(self, places: Sequence[Piece]) -> None:
        for place in places:
            self._turns.pop(place, None)
            self._answers.pop(place, None)

    def diagnosis(self, complaint: str) -> str:
        """A small model that is only told of a failure copies its answer, so it first says what to change."""
        request = f"{complaint}\n\n{_DIAGNOSE}"
        history = self.history(self._calls.count(request) + _DIAGNOSIS_TOKENS)
        return self._calls.note([*history, *turn(request)], _DIAGNOSIS_TOKENS, None).strip() if history else ""

    def write(self, place: Piece, complaint: str = "") -> list[str]:
        """The new lines for `place`, with the old ones, or the last answer, as the prediction."""
        calls, old = self._calls, self._answers.get(place, place.lines)
        request, opening, closing = self._request(place)
        body, context = calls.count(joined(old)), calls.model.context
        if context and body + calls.count(request) >= context:
            raise ContextError(
                f"the text to rewrite has {body:,} tokens and must fit in the context twice, but that holds "
                f"{context:,}; give a smaller scope, or load the model with a larger context"
            )
        is_again = place in self.completions
        messages = turn(f"{request}\n\n{'An earlier try failed. ' * is_again}{complaint}".rstrip())
        if complaint and place in self._turns and (not context or self._size(messages) + 3 * body < context):
            messages = [*self._turns[place], *turn(f"{complaint}\n\nWrite it again in full, with that put right.")]
        messages[:0] = self.history(self._size(messages) + 2 * body, place)
        room = 2 * body + calls.count(self._instruction.text + self.snippets.get(place, "")) + _SPARE_TOKENS
        options: dict[str, Any] = {"max_tokens": Default(room + _HOSTED_THOUGHT * calls.hosted)}
        begun = "" if calls.hosted or place in self.snippets or place.is_whole else place.margin
        if not calls.hosted:
            messages.append({"role": "assistant", "content": f"{opening}\n{begun}"})
            # A tag cannot be made longer, so where the text has this one the answer runs to its own end.
            tag = closing if request.count(closing) == 1 else None
            options["stop"] = f"\n{closing}" if closing[0] == "`" else tag
        if old and calls.model.predicts and _BLOCKS not in request:
            options["prediction"] = Default(joined(old).removeprefix(begun) + closing * (not calls.hosted))
        step = f"Rewriting {place.label}{' again' * is_again}"
        completion = self._complete(step, place, messages, options | calls.options)
        self._turns.pop(place, None)
        self._turns[place] = turn(request, completion.text)
        self._answers[place] = lines = self._read(place, completion, begun)
        self._turns[place] = turn(request, f"{opening}\n{joined(lines)}{closing}")
        return lines

    def _request(self, place: Piece) -> tuple[str, str, str]:
        """What is asked, and the lines before and after the answer."""
        instruction, document = str(self._instruction), place.document
        if place in self.snippets:
            edit = f"<code>\n{place.text}</code>\n\n<edit>\n{self.snippets[place]}</edit>"
            return f"{_MERGER}\n\n{edit}\n\n{instruction}".rstrip(), "<code>", "</code>"
        is_prose = document.language in (MARKDOWN, PLAIN)
        fence = fence_for(place.text + instruction, 4 if is_prose else 3)  # An edit may add fences to prose.
        opening, noun = fence + document.language.name, "text" if is_prose else "code"
        title = f"{document.name}, {place.label}".removeprefix(", ")
        if not place.lines:
            what = "import lines" if place.owner.kind == "imports" else f"{noun}, which goes at the end of {title}"
            return f"{instruction}\n\nReply with only the new {what}.", opening, fence
        numbers = [int(word) for word in words(instruction) if word.isdecimal() and len(word) < 9]
        cited = [f"Line {n} is: {document.lines[n - 1]}\n" for n in numbers if place.overlaps(n - 1, n)]
        task = f"Make that change, and reply with the changed {noun} alone."
        if place.is_whole:
            title, cited, task = document.name, [], "Reply with the whole updated file, and change nothing else."
        task += _BLOCKS * (self._calls.hosted and len(place.text) > _WORTH_BLOCKS)
        request = f"{title}\n{opening}\n{place.text}{fence}\n{''.join(cited)}\n{instruction}\n\n{task}"
        return request.lstrip(), opening, fence

    def _complete(self, step: str, place: Piece, messages: Messages, options: dict[str, Any]) -> Completion:
        """Samples part ways at their first answer, which is made once for all of them."""
        calls, size = self._calls, len(place.text)
        if self.completions:
            completion = calls.write(step, messages, size, options | {"n": 1})
        else:
            calls.first = calls.first or calls.write(step, messages, size, options)
            samples = calls.first.alternatives or [calls.first]
            completion = samples[min(self._sample, len(samples) - 1)]
        self.completions[place] = completion
        return completion

    def _read(self, place: Piece, completion: Completion, begun: str) -> list[str]:
        text, old = begun + completion.text, self._answers.get(place, place.lines)
        if completion.finish_reason != "stop":
            count = len(completion.tokens) or completion.stats.completion_tokens
            advice = "raise max_tokens or the context, or use a stronger model"
            raise IncompleteError(f"the edit was cut short after {count:,} tokens; {advice}", text)
        if place in self.snippets and (not self._calls.hosted or "<code>" in text):
            inner = text.partition("<code>")[2].removeprefix("\n") if self._calls.hosted else text
            return tagged_answer(inner, old, closed=completion.stop is not None)
        if self._calls.hosted:
            return free_answer(text, old)
        return begun_answer(text + "\n" * bool(completion.stop), old, closed=completion.stop is not None)

    def _size(self, messages: Sequence[dict[str, str]]) -> int:
        return sum(self._calls.count(message["content"]) + 8 for message in messages)
