"""The input items and the usage of OpenAI's Responses and Decisions APIs."""

from itertools import groupby

from .. import Stats
from .conversation import result_text, text_of
from .offered_tools import full_name
from .wire import Json, Rejection

_NOT_MESSAGES = "additional_tools", "web_search_call", "tool_search_call", "tool_search_output"


def chat_from(items: list[Json], field: str) -> list[Json]:
    """As chat messages. `field` is where the items came."""
    messages = [_message(item, field) for item in items if item.get("type") not in _NOT_MESSAGES]
    if not messages:
        raise Rejection(400, f"{field} is empty; give a string or some items", field)
    groups = groupby(messages, lambda message: message["role"])
    return [{"content": ""} | message for role, group in groups for message in _together(role, list(group))]


def _message(item: Json, field: str) -> Json:
    """One item as a chat message, or as a part of the assistant's."""
    match item.get("type") or "message":
        case "message":
            role = "system" if item.get("role") == "developer" else item.get("role")
            return {"role": role, "content": text_of(item.get("content"), field)}
        case "reasoning":
            text = text_of(item.get("content") or item.get("summary"), field)
            return {"role": "assistant", "reasoning_content": text}
        case "function_call" | "custom_tool_call" as kind:
            arguments = item.get("arguments") if kind == "function_call" else {"input": item.get("input") or ""}
            function = {"name": full_name(item), "arguments": arguments}
            call = {"id": item.get("call_id"), "type": "function", "function": function}
            return {"role": "assistant", "tool_calls": [call]}
        case "function_call_output" | "custom_tool_call_output":
            output = result_text(item.get("output"), field)
            return {"role": "tool", "tool_call_id": item.get("call_id"), "content": output}
    raise Rejection(400, f"{item['type']!r:.40} items are not supported; send text and function calls", field)


def _together(role: str, parts: list[Json]) -> list[Json]:
    """Joins the items of one reply, and system messages, as many templates take only one."""
    if role == "system":
        return [{"role": role, "content": "\n\n".join(part["content"] for part in parts)}]
    if role != "assistant":
        return parts
    replies = parts[:1]
    for part in parts[1:]:
        if "tool_calls" in part:
            replies[-1].setdefault("tool_calls", []).extend(part["tool_calls"])
        elif "content" in part and "content" not in replies[-1]:
            replies[-1]["content"] = part["content"]
        else:
            replies.append(part)
    return replies


def response_usage(stats: Stats) -> Json:
    return {
        "input_tokens": stats.prompt_tokens,
        "input_tokens_details": {"cached_tokens": stats.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": stats.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": stats.reasoning_tokens},
        "total_tokens": stats.prompt_tokens + stats.completion_tokens,
    }
