"""What `edit` takes, and its limits."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from ...errors import InputError, utf8
from ...options import Options

MAX_TEXT = 16 << 20
MAX_INSTRUCTION = 100_000
_MAX_NAME = 4096
_OWN_OPTIONS = "stop", "suffix", "regex", "schema", "grammar", "choices", "tools"


def check_arguments(
    texts: Mapping[str, str], instruction: str, snippet: str, scope: object, options: Mapping[str, Any]
) -> None:
    if not isinstance(texts, Mapping) or not texts:
        raise InputError("give the texts as a dict from each file's name to its text")
    limits = [("the instruction", instruction, MAX_INSTRUCTION), ("snippet", snippet, MAX_TEXT)]
    for name, text in texts.items():
        limits += [("filename", name, _MAX_NAME), ("the text", text, MAX_TEXT)]
    for name, value, limit in limits:
        if len(utf8(value, name)) > limit:
            raise InputError(f"{name} has more than {limit:,} bytes, which is the most that edit takes")
    if not (instruction + snippet).strip():
        raise InputError("say what to change: give an instruction or a snippet")
    is_range = isinstance(scope, tuple | list) and [isinstance(one, Integral) for one in scope] == [True, True]
    if not is_range and not (isinstance(scope, str) and scope):
        raise InputError(f"scope is 'auto', 'whole', a definition's name or (first, last), not {scope!r:.40}")
    if own := [name for name in _OWN_OPTIONS if name in options]:
        raise InputError(f"edit finds the end of the file itself, so it cannot take {own[0]}; use generate")
    if options.get("prediction") and (scope not in ("auto", "whole") or len(texts) > 1):
        raise InputError("a prediction stands for one whole new text, so it cannot go with a narrower scope")
    Options.parse(options)
