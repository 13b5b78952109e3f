"""A 10-field JSON record from a paragraph, against Outlines and llama-cpp-python's JSON-schema mode."""

import argparse
import json
import random
import time
from collections.abc import Callable, Iterable
from typing import Any

import jsonschema

import tokentree
from tokentree.backends.threads import usable_cores
from tools.assets import MEDIUM, SMALL, gguf

from .common import interleaved, table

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
Extractor = Callable[[Chat], Iterable[str]]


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
    def run(chat: Chat) -> Iterable[str]:
        model._driver.backend.clear()
        model._runner.engine.histories.clear()
        model.generate(chat, max_tokens=0)  # Forced text would otherwise come out before the prompt is read.
        yield ""
        yield model.generate(chat, schema=SCHEMA, max_tokens=LIMIT).text

    return run


def outlines_peer(backend: str) -> Extractor:
    import outlines
    import transformers

    network = transformers.AutoModelForCausalLM.from_pretrained(SMALL, dtype="float32")
    model = outlines.from_transformers(network, transformers.AutoTokenizer.from_pretrained(SMALL))
    generator = outlines.Generator(model, outlines.types.JsonSchema(SCHEMA), backend=backend)
    passes: list[float] = []
    network.register_forward_hook(lambda *_: passes.append(time.perf_counter()))

    def run(chat: Chat) -> Iterable[Any]:
        passes.clear()
        text = generator(outlines.inputs.Chat(chat), max_new_tokens=LIMIT, do_sample=False)
        return [passes[0], text]

    return run


def llama_peer(file: str) -> Extractor:
    import llama_cpp

    threads = usable_cores()
    model = llama_cpp.Llama(file, n_ctx=1024, n_threads=threads, n_threads_batch=threads, verbose=False)

    def run(chat: Chat) -> Iterable[str]:
        model.reset()
        shape = {"type": "json_object", "schema": SCHEMA}
        options = {"temperature": 0, "max_tokens": LIMIT, "stream": True}
        for chunk in model.create_chat_completion(chat, response_format=shape, **options):
            yield chunk["choices"][0]["delta"].get("content") or ""

    return run


def measured(extract: Extractor) -> Callable[[Chat], list[float]]:
    """An extractor's first item marks the end of reading the prompt: now, or at the time that it gives."""

    def run(chat: Chat) -> list[float]:
        items = iter(extract(chat))
        first: Any = next(items)
        start = first if isinstance(first, float) else time.perf_counter()
        text = "".join(items)
        seconds = time.perf_counter() - start
        try:
            record = json.loads(text)
        except ValueError:  # Cut short.
            return [seconds, len(text), 0, 0]
        return [seconds, len(json.dumps(record)), 1, jsonschema.Draft202012Validator(SCHEMA).is_valid(record)]

    return run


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
        contenders = {name: measured(extract) for name, extract in make().items()}
        interleaved(contenders, chats[:1])  # Compiles the grammars.
        rows = [
            [name, seconds / arguments.records, size / seconds, finished, valid]
            for name, (seconds, size, finished, valid) in interleaved(contenders, chats[1:]).items()
        ]
        table(title, ["", "decode seconds a record", "characters a second", "finished", "valid"], rows)


if __name__ == "__main__":
    main()
