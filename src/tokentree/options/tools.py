"""Tools in one checked form, from typed functions, Pydantic models or OpenAI's dicts."""

import inspect
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from ..errors import InputError, utf8

MAX_TOOLS = 1024
MAX_BYTES = 4 << 20
"""Of all the tools together, as JSON."""

_NAME = re.compile(r"[\w.:/-]{1,128}")
_SECTION = re.compile(r"^(?:(?:Args|Arguments|Parameters|Returns|Raises|Yields):\s*$|:(?:param|return))", re.M)


@dataclass(frozen=True)
class Tool:
    spec: dict[str, Any]
    """In OpenAI's shape, which chat templates expect. It always has a description and parameters."""

    @property
    def name(self) -> str:
        return str(self.spec["function"]["name"])

    @property
    def parameters(self) -> dict[str, Any]:
        return dict(self.spec["function"]["parameters"])


def read_tools(tools: Any) -> tuple[Tool, ...]:
    if isinstance(tools, str | bytes | Mapping) or not isinstance(tools, Iterable):
        raise InputError(f"tools must be a list of functions, Pydantic models or dicts, not {tools!r:.60}")
    found: dict[str, Tool] = {}
    size = 0
    for number, given in enumerate(tools):
        if number == MAX_TOOLS:
            raise InputError(f"there are more than {MAX_TOOLS:,} tools; offer fewer")
        function = _checked(_describe(given, number), number)
        try:
            text = json.dumps(function, ensure_ascii=False, allow_nan=False, default=dict)
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"the tool {function['name']!r} is not plain JSON: {error}") from None
        if (size := size + len(utf8(text, f"tool {number}"))) > MAX_BYTES:
            raise InputError(f"the tools take more than {MAX_BYTES:,} bytes as JSON; offer fewer")
        tool = Tool({"type": "function", "function": json.loads(text)})
        if found.setdefault(tool.name, tool) is not tool:
            raise InputError(f"two tools are named {tool.name!r}; rename one")
    return tuple(found.values())


def read_choice(choice: Any, tools: tuple[Tool, ...]) -> tuple[tuple[Tool, ...], bool]:
    """The tools that `tool_choice` lets the model call, and whether it must call one."""
    if choice in ("auto", "none"):
        return (tools if choice == "auto" else ()), False
    if not tools:
        raise InputError(f"tool_choice={choice!r:.60} needs tools; give some, or leave it out")
    if choice == "required":
        return tools, True
    if isinstance(choice, Mapping):
        function = choice.get("function", choice)
        name = function.get("name") if isinstance(function, Mapping) else None
    else:
        name = getattr(choice, "__name__", choice)
    named = tuple(tool for tool in tools if tool.name == name)
    if not named:
        names = ", ".join(tool.name for tool in tools)
        raise InputError(f"tool_choice must be auto, none, required or a tool ({names:.200}), not {choice!r:.80}")
    return named, True


def _describe(tool: Any, number: int) -> Any:
    if isinstance(tool, Tool):
        return tool.spec["function"]
    if isinstance(tool, Mapping):
        if tool.get("type", "function") != "function":
            raise InputError(f"tool {number} has the type {tool['type']!r:.40}; only functions can be called")
        return tool.get("function", {key: value for key, value in tool.items() if key != "type"})
    if not callable(tool) or not hasattr(tool, "__name__"):
        raise InputError(f"tool {number} must be a function, a Pydantic model or a dict, not {tool!r:.60}")
    try:
        schema = pydantic.TypeAdapter(tool).json_schema(schema_generator=_Untitled)
    except (TypeError, ValueError, NameError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"the parameters of {tool.__name__} have no JSON Schema: {cause:.200}") from None
    if "$ref" in schema:  # A model that refers to itself is listed among its own definitions.
        schema = schema["$defs"][schema.pop("$ref").rpartition("/")[2]] | schema
    schema.pop("title", None)
    description = schema.pop("description", "")
    if not isinstance(tool, type):
        description = _read_docstring(inspect.getdoc(tool) or "", schema.get("properties", {}))
    return {"name": tool.__name__, "description": description, "parameters": schema}


class _Untitled(GenerateJsonSchema):
    """Titles repeat the keys, and would cost tokens in every prompt."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _read_docstring(text: str, properties: dict[str, Any]) -> str:
    """Return the summary, and describe each property that a Google or Sphinx section lists."""
    section = _SECTION.search(text)
    if not section:
        return text
    for name, schema in properties.items():
        entry = rf"^( *)(?::param (?:\S+ )?)?{re.escape(name)}(?: \(.*?\))?: *(.*(?:\n\1 +\S.*)*)"
        if found := re.search(entry, text[section.start() :], re.M):
            schema.setdefault("description", " ".join(found[2].split()))
    return text[: section.start()].strip()


def _checked(function: Any, number: int) -> dict[str, Any]:
    name = function.get("name") if isinstance(function, Mapping) else None
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InputError(f"tool {number} needs a name of up to 128 letters, digits and _.:/-, not {name!r:.60}")
    description = function.get("description") or ""
    utf8(description, f"the description of {name}")
    parameters = function.get("parameters") or function.get("input_schema") or {"type": "object", "properties": {}}
    if not isinstance(parameters, Mapping) or parameters.get("type", "object") != "object":
        raise InputError(f"the parameters of {name} must be the JSON Schema of an object, with named arguments")
    return {"name": name, "description": description, "parameters": parameters}
