"""The prompt for a schema. All that texts share comes first, so that it is computed once."""

import json
from collections.abc import Sequence
from typing import Any

from ...chat.messages import instructed
from ...constraints.schema.nodes import CHECKS
from ...tokenizer.tokenizer import Tokenizer

Messages = list[dict[str, str]]

_TASK = "Extract information from the user's text."
_VERBATIM = "Copied exactly from the text."
_DATA = "enum", "const", "default", "examples"
_BY_NAME = "properties", "patternProperties", "$defs", "definitions"


class Prompter:
    def __init__(
        self,
        schema: str,
        instruction: str = "",
        examples: Sequence[tuple[str, str]] = (),
        tokenizer: Tokenizer | None = None,
    ) -> None:
        """The schema and each example's answer are JSON. Without a tokenizer, a system role is assumed."""
        shown = json.dumps(_for_model(json.loads(schema)), ensure_ascii=False)
        task = f"{instruction.strip() or _TASK} Answer in JSON that follows this schema:\n{shown}"
        opening = instructed(tokenizer, task, "") if tokenizer else [{"role": "system", "content": task}, {}]
        self._shared = opening[:-1]
        self._lead = opening[-1].get("content", "")
        """What the first user message starts with: the task, if the template has no system role."""
        for text, answer in examples:
            self._shared = [*self.messages(text), {"role": "assistant", "content": answer}]
            self._lead = ""

    def messages(self, text: str) -> Messages:
        return [*self._shared, {"role": "user", "content": self._lead + text}]


def _for_model(schema: Any, name: str = "") -> Any:
    """The schema without what only we read, and without the titles that Pydantic makes of names."""
    if isinstance(schema, list):
        return [_for_model(one) for one in schema]
    if not isinstance(schema, dict):
        return schema
    shown: dict[str, Any] = {}
    for key, value in schema.items():
        if key in _BY_NAME and isinstance(value, dict):
            shown[key] = {inner: _for_model(one, inner) for inner, one in value.items()}
        elif key != CHECKS and not (key == "title" and _letters(str(value)) == _letters(name)):
            shown[key] = value if key in _DATA else _for_model(value)
    if shown.get("format") == "quote":
        del shown["format"]
        shown.setdefault("description", _VERBATIM)
    return shown


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))
