"""Chat templates, run in Jinja's sandbox with the settings and helpers that transformers gives them."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

import jinja2
import jinja2.sandbox

from ..deadline import interruptible
from ..errors import InputError


class _GivenList(list[Any]):
    """A list that a template may read, and not change."""


class _Sandbox(jinja2.sandbox.ImmutableSandboxedEnvironment):
    """Also lets a template use a list of its own as a queue, as some that are written for llama.cpp do."""

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        return (type(obj) is list and attr in ("append", "pop")) or super().is_safe_attribute(obj, attr, value)


def render(template: str, variables: Mapping[str, Any]) -> str:
    return "".join(interruptible(_pieces(template, variables)))


def _pieces(template: str, variables: Mapping[str, Any]) -> Iterator[str]:
    given = {name: _GivenList(value) if isinstance(value, list) else value for name, value in variables.items()}
    try:
        yield from _compile(template).generate({"tools": None, "documents": None, **given})
    except Exception as error:  # A template is a program, and can fail in any way.
        raise InputError(f"the model's chat template rejects these messages: {error}") from error


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _listed(value: Iterable[Any]) -> list[Any]:
    """Filters such as `map` give generators, which llama.cpp's templates expect to become lists."""
    if isinstance(value, jinja2.Undefined):
        raise TypeError("an undefined value cannot be written as JSON")
    return list(value)


def _to_json(value: Any, ensure_ascii: bool = False, **layout: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, default=_listed, **layout)


@lru_cache(maxsize=128)
def _compile(source: str) -> jinja2.Template:
    environment = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_refuse, strftime_now=lambda form: datetime.now().strftime(form))
    # `generation` blocks only mark text for training.
    return environment.from_string(re.sub(r"(\{%[-+]?\s*(?:end)?)generation\b", r"\1with", source))
