"""Tools in one checked form, from typed functions, Pydantic models or OpenAI's dicts."""

import inspect
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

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
    is_custom: bool = False
    """Whether its one argument, `input`, is free text."""
    grammar: tuple[str, str] | None = None
    """For that text: "lark" or "regex", and the definition."""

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
        custom = given if isinstance(given, Tool) else _custom(given, number)
        function = _checked(_describe(custom or given, number), number)
        try:
            text = json.dumps(function, ensure_ascii=False, allow_nan=False, default=dict)
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"the tool {function['name']!r} is not plain JSON: {error}") from None
        if (size := size + len(utf8(text, f"tool {number}"))) > MAX_BYTES:
            raise InputError(f"the tools take more than {MAX_BYTES:,} bytes as JSON; offer fewer")
        tool = replace(custom or Tool({}), spec={"type": "function", "function": json.loads(text)})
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
    chosen, required = [choice], True
    if isinstance(choice, Mapping) and choice.get("type") == "allowed_tools":
        allowed = choice.get("allowed_tools", choice)
        if not isinstance(allowed, Mapping) or not isinstance(allowed.get("tools"), list):
            raise InputError("allowed_tools needs a mode and a list of tools")
        chosen, required = allowed["tools"], allowed.get("mode") == "required"
    wanted = list(map(_name_in, chosen))
    named = tuple(tool for tool in tools if tool.name in wanted)
    if required and not named:
        names = ", ".join(tool.name for tool in tools)
        raise InputError(f"tool_choice must be auto, none, required or a tool ({names:.200}), not {choice!r:.80}")
    return named, required


def allows_several(choice: Any) -> bool:
    return choice in ("auto", "required") or (isinstance(choice, Mapping) and choice.get("type") == "allowed_tools")


def _name_in(choice: Any) -> Any:
    if not isinstance(choice, Mapping):
        return getattr(choice, "__name__", choice)
    inner = choice.get("function", choice.get("custom", choice))
    return inner.get("name") if isinstance(inner, Mapping) else None


def _custom(tool: Any, number: int) -> Tool | None:
    """One of OpenAI's custom tools, in the shape of either of its APIs. The model sees it as a function."""
    if not isinstance(tool, Mapping) or tool.get("type") != "custom":
        return None
    try:
        custom = _Custom.model_validate(tool.get("custom", tool))
        shape = custom.format.get("grammar", custom.format) if custom.format else {}
        grammar = _Grammar.model_validate(shape) if custom.format and custom.format.get("type") != "text" else None
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"in the custom tool {number}, {'.'.join(map(str, first['loc']))}: {first['msg']}"
        ) from None
    text = {"type": "string"}
    if grammar:
        text["description"] = f"Plain text that follows this {grammar.syntax} grammar:\n{grammar.definition}"
    parameters = {"type": "object", "properties": {"input": text}, "required": ["input"]}
    function = {"name": custom.name, "description": custom.description, "parameters": parameters}
    return Tool({"function": function}, True, (grammar.syntax, grammar.definition) if grammar else None)


class _Custom(pydantic.BaseModel):
    name: str
    description: str | None = None
    format: dict[str, Any] | None = None


class _Grammar(pydantic.BaseModel):
    syntax: Literal["lark", "regex"]
    definition: str


def _describe(tool: Any, number: int) -> Any:
    if isinstance(tool, Tool):
        return tool.spec["function"]
    if isinstance(tool, Mapping):
        if tool.get("type", "function") != "function":
            raise InputError(
                f"tool {number} has the type {tool['type']!r:.40}; only functions and custom tools can be called"
            )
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
