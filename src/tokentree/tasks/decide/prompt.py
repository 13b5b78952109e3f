"""The prompt for one question about one state."""

from collections.abc import Iterable, Sequence

from ...chat.template import Filled
from ...options import Prompt
from ..language_model import LanguageModel, few_shot, turn
from .question import Question

LONG_QUESTION = 300
"""Characters. A longer question is too costly to read again for each state."""
_YES_OR_NO = "Answer yes or no."
_FROM_THE_LIST = "Reply with only the option from the list that fits best, exactly as written."


def asking(question: Question, listed: Iterable[int]) -> str:
    """The question, with the labels at these indices."""
    entries = [(question.labels[at], question.descriptions[at]) for at in listed]
    if not _lists_labels(question):
        return f"{question.text} {_YES_OR_NO}"
    lines = "".join(f"\n- {label}{': ' * bool(description)}{description}" for label, description in entries)
    return f"{question.text} Answer with one of:{lines}"


def prompt(
    model: LanguageModel,
    question: Question,
    asked: str,
    examples: Sequence[tuple[str, str]],
    state: str,
    leads: bool,
) -> Prompt:
    """If the question `leads`, all states share its tokens. If not, all questions share the state's."""
    if model.tokenizer and not model.tokenizer.template:
        shown = "".join(f"Text: {text}\nAnswer: {label}\n\n" for text, label in examples)
        return Filled(
            ["", "\nAnswer:"], [f"{asked}\n\n{shown}Text: {state}" if leads else f"Text: {state}\n\n{asked}"]
        )
    if not leads:
        return turn(f"Text: {state}\n\n{asked}")
    if examples:
        return few_shot(model, asked, examples, state)
    # With neither examples nor a reminder, a model replies to the text and gives the labels next to nothing.
    again = f"{question.text} " if len(question.text) <= LONG_QUESTION else ""
    return turn(f"{asked}\n\nText: {state}\n\n{again}{_FROM_THE_LIST if _lists_labels(question) else _YES_OR_NO}")


def _lists_labels(question: Question) -> bool:
    return question.kind != "yes or no" or any(question.descriptions)
