"""A 10-field JSON record from a paragraph, against Outlines and llama-cpp-python's JSON-schema mode."""

import argparse
import json
import random
import time
from collections.abc import Callable
from functools import partial

import jsonschema

import tokentree
from tokentree.backends.threads import usable_cores
from tools.assets import MEDIUM, SMALL, gguf

from .common import rounds
from .peers import forget, report_seconds

FIELDS = dict.fromkeys(["full_name", "email", "city", "employer", "job_title", "phone", "start_date"], "string")
FIELDS |= {"age": "integer", "salary": "integer", "works_remotely": "boolean"}
SCHEMA = {
    "type": "object",
    "properties": {name: {"type": kind} for name, kind in FIELDS.items()},
    "required": list(FIELDS),
    "additionalProperties": False,
}
LIMIT = 200
Chat = list[dict[str, str]]
Extractor = Callable[[Chat], str]


def paragraph(draw: random.Random) -> Chat:
    first, last = draw.choice(["Ana", "Tom", "Priya", "Kenji"]), draw.choice(["Novak", "Okafor", "Lindqvist"])
    text = (
        f"{first} {last}, {draw.randint(22, 64)}, lives in {draw.choice(['Porto', 'Leeds', 'San Diego'])} and has "
        f"been a {draw.choice(['senior data analyst', 'field engineer', 'product designer'])} at "
        f"{draw.choice(['Northwind Traders', 'Blue Harbor Labs'])} since {draw.randint(2010, 2024)}-03-15"
        f", earning {draw.randint(40, 99)}000 a year and working {draw.choice(['from home', 'at the office'])}. "
        f"Write to {first.lower()}.{last.lower()}@example.com or call 555-01{draw.randint(10, 99)}."
    )
    return [{"role": "user", "content": f"{text}\n\nExtract as JSON with the keys {', '.join(FIELDS)}."}]


def ours(model: tokentree.Model) -> Extractor:
    def run(chat: Chat) -> str:
        forget(model)
        return model.generate(chat, schema=SCHEMA, max_tokens=LIMIT).text

    return run


def outlines_peer(backend: str) -> Extractor:
    import outlines
    import transformers

    network = transformers.AutoModelForCausalLM.from_pretrained(SMALL, dtype="float32")
    model = outlines.from_transformers(network, transformers.AutoTokenizer.from_pretrained(SMALL))
    generator = outlines.Generator(model, outlines.types.JsonSchema(SCHEMA), backend=backend)
    return lambda chat: generator(outlines.inputs.Chat(chat), max_new_tokens=LIMIT, do_sample=False)


def llama_peer(file: str) -> Extractor:
    import llama_cpp

    threads = usable_cores()
    model = llama_cpp.Llama(file, n_ctx=1024, n_threads=threads, n_threads_batch=threads, verbose=False)

    def run(chat: Chat) -> str:
        model.reset()
        shape = {"type": "json_object", "schema": SCHEMA}
        reply = model.create_chat_completion(chat, response_format=shape, temperature=0, max_tokens=LIMIT)
        return reply["choices"][0]["message"]["content"]

    return run


def measured(extract: Extractor, chat: Chat) -> tuple[float, bool]:
    """The seconds of the whole request, and whether the record is whole and valid."""
    start = time.perf_counter()
    text = extract(chat)
    seconds = time.perf_counter() - start
    try:
        return seconds, jsonschema.Draft202012Validator(SCHEMA).is_valid(json.loads(text))
    except ValueError:
        return seconds, False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    draw, file = random.Random(arguments.seed), str(gguf(MEDIUM))
    chats = [paragraph(draw) for _ in range(arguments.records + 1)]
    groups = {
        "transformers, 135M float32": lambda: {
            "tokentree": ours(tokentree.load(SMALL, dtype="float32", device="cpu")),
            **{f"Outlines, {backend}": outlines_peer(backend) for backend in ("outlines_core", "llguidance")},
        },
        "llama.cpp, 360M Q8_0": lambda: {
            "tokentree": ours(tokentree.load(file, device="cpu")),
            "llama-cpp-python": llama_peer(file),
        },
    }
    for title, make in groups.items():
        contenders = {name: partial(measured, extract) for name, extract in make().items()}
        rounds(contenders, chats[:1])  # Compiles the grammars.
        results = rounds(contenders, chats[1:])
        report_seconds(title, {name: [row[0] for row in rows] for name, rows in results.items()})
        print("\nValid:", {name: sum(row[1] for row in rows) for name, rows in results.items()})


if __name__ == "__main__":
    main()
