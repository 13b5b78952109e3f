"""The tools that a client offers, as the library takes them. Those that only a hosted API can run are left out."""

from collections.abc import Iterator
from typing import Any

from .wire import Rejection

SEPARATOR = "."
"""Between a namespace and the name of a tool in it."""


def callable_tools(tools: Any, choice: Any) -> tuple[Any, Any]:
    """The tools and the `tool_choice`. What is not a list of objects is left for the library to refuse."""
    if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
        return tools, choice
    kept = list(_flattened(tools, ""))
    kind = choice.get("type") if isinstance(choice, dict) else None
    if (tools and not kept and choice == "required") or kind not in (None, "function", "custom", "allowed_tools"):
        raise Rejection(400, "this server runs no tool itself, so none such can be required", "tool_choice")
    if kind == "allowed_tools" and isinstance(choice.get("tools"), list):
        choice = choice | {"tools": [_named(one) for one in choice["tools"]]}
    return kept, _named(choice) if kept or kind != "allowed_tools" else None


def full_name(item: dict[str, Any]) -> Any:
    return f"{item['namespace']}{SEPARATOR}{item.get('name')}" if item.get("namespace") else item.get("name")


def _named(choice: Any) -> Any:
    return choice | {"name": full_name(choice)} if isinstance(choice, dict) and "namespace" in choice else choice


def _flattened(tools: list[Any], namespace: str) -> Iterator[Any]:
    for tool in tools:
        kind = tool.get("type", "function") if isinstance(tool, dict) else "function"
        if kind == "namespace" and not namespace and isinstance(tool.get("tools"), list):
            yield from _flattened(tool["tools"], str(tool.get("name")))
        elif kind in ("function", "custom"):
            yield _named(tool | {"namespace": namespace}) if namespace and isinstance(tool, dict) else tool
