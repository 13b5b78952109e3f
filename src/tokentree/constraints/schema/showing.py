"""A schema as the model reads it."""

import json
from functools import lru_cache
from typing import Any

from .nodes import CHECKS
from .strings import QUOTE_FORMATS

_VERBATIM = "Copied exactly from the text."
_DATA = "enum", "const", "default", "examples"
_BY_NAME = "properties", "patternProperties", "$defs", "definitions"


@lru_cache(maxsize=16)
def shown_schema(source: str) -> str:
    return json.dumps(_for_model(json.loads(source)), ensure_ascii=False)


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
    if shown.get("format") in tuple(QUOTE_FORMATS):
        del shown["format"]
        shown.setdefault("description", _VERBATIM)
    return shown


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))
