"""How many sampled tool calls fit their schemas, ours and llama-server's."""

import argparse
import json
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import httpx
import jsonschema

import tokentree
from tools.assets import gguf
from tools.assets import llama_server as built_server
from tools.servers import llama_server

from ..common import table

GRANITE = "ibm-granite/granite-4.0-350m"
TEXT, INTEGER, NUMBER, FLAG = ({"type": name} for name in ("string", "integer", "number", "boolean"))
MAX_TOKENS = 160
SLOTS = 5


def record(*optional: str, **properties: Any) -> dict[str, Any]:
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def listed(items: Any, **limits: Any) -> dict[str, Any]:
    return {"type": "array", "items": items, **limits}


def one_of(*members: Any) -> dict[str, Any]:
    return {"enum": list(members)}


SCHEMAS = {
    "get_weather": record("unit", city=TEXT, unit=one_of("celsius", "fahrenheit")),
    "set_thermostat": record(room=TEXT, degrees=NUMBER | {"minimum": 5, "maximum": 30}),
    "book_flight": record(
        "seats",
        origin=TEXT | {"pattern": "^[A-Z]{3}$"},
        destination=TEXT | {"pattern": "^[A-Z]{3}$"},
        date=TEXT | {"format": "date"},
        seats=INTEGER | {"minimum": 1, "maximum": 9},
    ),
    "send_email": record(to=listed(TEXT, minItems=1, maxItems=3), subject=TEXT | {"maxLength": 40}),
    "place_order": record(items=listed(record(product=TEXT, quantity=INTEGER), minItems=1), express=FLAG),
    "find_places": record("open_now", near=record(latitude=NUMBER, longitude=NUMBER), kind=TEXT, open_now=FLAG),
    "update_ticket": record(
        ticket=INTEGER, status=one_of("open", "pending", "closed"), assignee={"anyOf": [TEXT, {"type": "null"}]}
    ),
    "tag_photo": record(photo=TEXT, tags=listed(one_of("beach", "family", "food", "pets"), uniqueItems=True)),
    "draw": record(shape={"oneOf": [record(radius=NUMBER), record(width=NUMBER, height=NUMBER)]}, colour=TEXT),
    "set_limits": record(limits={"type": "object", "additionalProperties": INTEGER | {"minimum": 0}}),
}
REQUESTS = {
    "get_weather": ["What is the weather in Lisbon?", "Is it cold in Oslo and in Calgary? Use Fahrenheit."],
    "set_thermostat": ["Make the nursery 68 degrees.", "Set the kitchen to 19.5 degrees."],
    "book_flight": ["Book two seats from Paris to Tokyo on 3 March 2027.", "Get me from JFK to SFO on 2027-01-15."],
    "send_email": [
        "Tell ana@example.com and li@example.org that Thursday's budget meeting has moved to Friday afternoon.",
        "Mail sam@example.com with the subject Lunch tomorrow.",
    ],
    "place_order": ["Order three notebooks and a dozen pencils, quickly.", "I need one stapler. No rush."],
    "find_places": ["Find a pharmacy near 48.85, 2.35 that is open.", "Any bakeries around 52.52, 13.40?"],
    "update_ticket": ["Ticket #4812 is done, and belongs to nobody now.", "Give ticket 77 to Priya as pending."],
    "tag_photo": ["IMG_2041.jpg shows my kids and our dog by the sea. Tag it.", "Tag dinner.png as food."],
    "draw": ["Draw a red circle that is ten across.", "Draw a blue box, 4 wide and 3 high."],
    "set_limits": ["Limit cpu to 4 and memory to half of 16.", "Set the limit on uploads to 250."],
}

Call = tuple[str, str]
"""A name, and the arguments as JSON."""


def tool(name: str) -> dict[str, Any]:
    function = {"name": name, "description": f"{name.replace('_', ' ').capitalize()}.", "parameters": SCHEMAS[name]}
    return {"type": "function", "function": function}


def ask(text: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": text}]


def verdict(name: str, finish: str, calls: list[Call]) -> str:
    if finish == "length":
        return "cut"
    validator = jsonschema.Draft202012Validator(SCHEMAS[name], format_checker=jsonschema.FormatChecker())
    try:
        valid = all(called == name and validator.is_valid(json.loads(arguments)) for called, arguments in calls)
    except ValueError:
        valid = False
    return "valid" if calls and valid else "invalid"


def our_verdicts(model: tokentree.Model, name: str, count: int, seed: int) -> Iterator[str]:
    settings: dict[str, Any] = {"tool_choice": "required", "parallel_tool_calls": False, "max_tokens": MAX_TOKENS}
    result = model.generate(
        ask(REQUESTS[name][0]), tools=[tool(name)], temperature=1, n=count, seed=seed, **settings
    )
    for one in result.alternatives:
        yield verdict(name, one.finish_reason, [(call.name, json.dumps(call.arguments)) for call in one.tool_calls])


def their_verdicts(client: httpx.Client, name: str, count: int, seed: int) -> Iterator[str]:
    body = {"messages": ask(REQUESTS[name][0]), "tools": [tool(name)], "tool_choice": "required"}
    body |= {"parallel_tool_calls": False, "max_tokens": MAX_TOKENS}
    body |= {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0}
    for start in range(0, count, SLOTS):
        size = min(SLOTS, count - start)
        answer = client.post("/v1/chat/completions", json=body | {"n": size, "seed": seed + start})
        if answer.is_error:
            yield from ["error"] * size
            continue
        for choice in answer.json()["choices"]:
            functions = [call["function"] for call in choice["message"].get("tool_calls") or ()]
            yield verdict(name, choice["finish_reason"], [(one["name"], one["arguments"]) for one in functions])


def validity(model: tokentree.Model, program: Path, file: Path, arguments: argparse.Namespace) -> None:
    names = list(SCHEMAS)[: arguments.schemas]
    flags = "--jinja", "-c", str(1024 * SLOTS), "-np", str(SLOTS), "-fa", "off"
    with llama_server(program, file, *flags) as url, httpx.Client(base_url=url, timeout=600) as client:
        ours = {name: Counter(our_verdicts(model, name, arguments.samples, arguments.seed)) for name in names}
        theirs = {name: Counter(their_verdicts(client, name, arguments.samples, arguments.seed)) for name in names}
    kinds = "valid", "invalid", "cut", "error"
    rows = [
        [
            label,
            *(sum(found[name][kind] for name in names) for kind in kinds),
            ", ".join(name for name in names if found[name]["invalid"] + found[name]["error"]),
        ]
        for label, found in (("tokentree", ours), ("llama-server", theirs))
    ]
    title = f"{len(names) * arguments.samples} required calls at temperature 1, over {len(names)} schemas"
    table(title, ["", *kinds, "tools with faults"], rows)


Runner = Callable[[str], tuple[float, float, float, float]]
"""From a request to its tokens, its calls, its seconds of decoding and its seconds in all."""


def our_runner(model: tokentree.Model, tools: list[Any]) -> Runner:
    def run(request: str) -> tuple[float, float, float, float]:
        start = time.perf_counter()
        result = model.generate(ask(request), tools=tools, max_tokens=MAX_TOKENS, think=False)
        whole = time.perf_counter() - start
        return len(result.tokens), len(result.tool_calls), result.stats.decode_seconds, whole

    return run


def their_runner(url: str, tools: list[Any]) -> Runner:
    def run(request: str) -> tuple[float, float, float, float]:
        body = {"messages": ask(request), "tools": tools, "max_tokens": MAX_TOKENS, "parallel_tool_calls": True}
        start = time.perf_counter()
        answer = client.post(
            "/v1/chat/completions", json=body | {"temperature": 0, "samplers": ["top_k"], "top_k": 1}
        )
        whole, reply = time.perf_counter() - start, answer.raise_for_status().json()
        calls = reply["choices"][0]["message"].get("tool_calls") or ()
        return reply["timings"]["predicted_n"], len(calls), reply["timings"]["predicted_ms"] / 1000, whole

    client = httpx.Client(base_url=url, timeout=600)
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=GRANITE)
    parser.add_argument("--schemas", type=int, default=len(SCHEMAS))
    parser.add_argument("--samples", type=int, default=20, help="for each schema")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    file = gguf(arguments.model)
    with tokentree.load(file, device="cpu", context=4096) as model:
        validity(model, built_server(), file, arguments)


if __name__ == "__main__":
    main()
