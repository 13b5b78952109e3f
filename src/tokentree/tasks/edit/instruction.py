"""The caller's words, which only the model reads, and the questions about them that the guards ask."""

from collections.abc import Mapping, Sequence

from ..language_model import turn
from .calls import CLEAR, ModelCalls, T
from .document import joined
from .view import fenced

_SNIPPET_SHOWN, _LINES_SHOWN = 2000, 30
_YES = 0.2  # Small models lean to no: SmolLM3-3B gives yes 0.3 to 0.9 where it is right, and under 0.1 where not.
_LANGUAGES = (
    "English",
    "Chinese",
    "Spanish",
    "German",
    "French",
    "Portuguese",
    "Russian",
    "Japanese",
    "Korean",
    "Italian",
)
_PLAINLY_ENGLISH = 0.9  # Identifiers make any sentence look somewhat English.


class Instruction:
    def __init__(self, calls: ModelCalls, text: str, snippet: str) -> None:
        self.calls, self.text, self.snippet = calls, text, snippet
        self.english = ""
        self.done: list[str] = []
        """The planned steps that have been taken, as the model is told."""
        self._answers: dict[str, list[float]] = {}

    def __str__(self) -> str:
        return self.text + f"\n(In English: {self.english})" * bool(self.english)

    @property
    def preamble(self) -> str:
        """What each question about it begins with."""
        snippet = f"\nMerge in this edit:\n{self.snippet[:_SNIPPET_SHOWN]}" * bool(self.snippet)
        done = "".join(f"Done already: {said}\n" for said in self.done)
        return f"An instruction for editing a file:\n{self}{snippet}\n\n{done}"

    def translate(self) -> None:
        """Most code is written in English, so English words find it, and a small model follows them better."""
        calls = self.calls
        question = f"{self.text[:200]}\n\nWhich language is that sentence in? Answer with one word."
        english, *others = calls.weigh(turn(question), _LANGUAGES)
        if english < _PLAINLY_ENGLISH:  # Asked to translate, a small model goes word by word, and leaves verbs out.
            request = (
                f"A programmer wrote this in {_LANGUAGES[1 + others.index(max(others))]}:\n{self.text}\n\n"
                "How would an English-speaking programmer ask for the same change? "
                "Keep identifiers and quoted text. Answer with one sentence."
            )
            self.english = calls.note(turn(request), 2 * calls.count(self.text) + 16).strip()

    def ask(self, question: str, options: Sequence[str]) -> list[float]:
        """The probability of each answer. The model sees none of its own edits, which it would defend."""
        key = repr((question := self.preamble + question, options))
        if key not in self._answers:
            self._answers[key] = self.calls.ask([], question, options)
        return self._answers[key]

    def pick(self, question: str, options: Mapping[str, T]) -> T:
        return self.calls.pick([], self.preamble + question, options)

    def ends_with(self, said: str) -> bool:
        """Notes that a planned step was taken, and says whether nothing is left to do."""
        self.done.append(said)
        options = "It is carried out", "It also asks for a different change"
        return self.ask("What about the instruction now?", options)[1] < CLEAR

    def calls_for(self, action: str, lines: Sequence[str] = ()) -> bool:
        shown = f"The file has these lines:\n{fenced(joined(line[:200] for line in lines[:_LINES_SHOWN]))}\n"
        return self.ask(f"{shown * bool(lines)}Does the instruction say to {action}?", ("Yes", "No"))[0] >= _YES

    def rules_out(self, question: str, harm: str, harmless: str) -> bool:
        """Whether the model clearly picks the harmless answer, where only a reader can tell."""
        return self.ask(question, (harmless, harm))[0] >= CLEAR
