"""The prompt for one question about one state."""

from collections.abc import Iterable, Sequence

from ...chat.prompts import Filled
from ...options import Prompt
from ..language_model import LanguageModel, few_shot, turn
from .question import Question


def asking(question: Question, listed: Iterable[int]) -> str:
    """The question, with the labels at these indices."""
    entries = [(question.labels[at], question.descriptions[at]) for at in listed]
    if question.kind == "yes or no" and not any(question.descriptions):
        return f"{question.text} Answer yes or no."
    lines = "".join(f"\n- {label}{': ' * bool(description)}{description}" for label, description in entries)
    return f"{question.text} Answer with one of:{lines}"


def prompt(
    model: LanguageModel, asked: str, examples: Sequence[tuple[str, str]], state: str, leads: bool
) -> Prompt:
    """If the question `leads`, all states share its tokens. If not, all questions share the state's."""
    if model.tokenizer and not model.tokenizer.template:
        shown = "".join(f"Text: {text}\nAnswer: {label}\n\n" for text, label in examples)
        return Filled(
            ["", "\nAnswer:"], [f"{asked}\n\n{shown}Text: {state}" if leads else f"Text: {state}\n\n{asked}"]
        )
    return few_shot(model, asked, examples, state) if leads else turn(f"Text: {state}\n\n{asked}")
