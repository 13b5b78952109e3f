"""The input items and the usage of OpenAI's Responses and Decisions APIs."""

from .. import Stats
from .conversation import result_text, text_of
from .offered_tools import full_name
from .wire import Json, Rejection

_NOT_MESSAGES = "additional_tools", "web_search_call", "tool_search_call", "tool_search_output"


def chat_from(items: list[Json], field: str) -> list[Json]:
    """As chat messages. `field` is where the items came."""
    if all(item.get("type") in _NOT_MESSAGES for item in items):
        raise Rejection(400, f"{field} is empty; give a string or some items", field)
    chat: list[Json] = []
    for message in (_message(item, field) for item in items if item.get("type") not in _NOT_MESSAGES):
        if not (chat and _merge(chat[-1], message)):
            chat.append(message)
    return [{"content": ""} | message for message in chat]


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


def _merge(last: Json, message: Json) -> bool:
    """Joins the items of one reply, and system messages, as many templates take only one. Says if it did."""
    if last["role"] != message["role"] or last["role"] not in ("system", "assistant"):
        return False
    if last["role"] == "system":
        last["content"] += f"\n\n{message['content']}"
    elif "tool_calls" in message:
        last.setdefault("tool_calls", []).extend(message["tool_calls"])
    elif "content" in message and "content" not in last:
        last["content"] = message["content"]
    else:
        return False
    return True


def response_usage(stats: Stats) -> Json:
    return {
        "input_tokens": stats.prompt_tokens,
        "input_tokens_details": {"cached_tokens": stats.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": stats.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": stats.reasoning_tokens},
        "total_tokens": stats.prompt_tokens + stats.completion_tokens,
    }
