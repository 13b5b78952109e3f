"""`extract` on messages with known answers: its accuracy, and how it scales."""

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import jsonschema

import tokentree
from tokentree.tasks.extract.prompt import Prompter
from tools.assets import GRANITE, gguf

from ..common import table
from .messages import QUOTED, message, messages, schema

Records = list[tuple[str, dict[str, Any]]]
Extractor = Callable[[list[str]], list[Any]]


def load(arguments: argparse.Namespace) -> tokentree.Model:
    source = arguments.model if arguments.dtype else gguf(arguments.model)
    return tokentree.load(source, dtype=arguments.dtype, device="cpu", context=4096, threads=arguments.threads)


def accuracy(records: Records, values: list[Any]) -> float:
    pairs = zip(records, values, strict=True)
    right = [value.get(name, ...) == answer for (_, gold), value in pairs for name, answer in gold.items()]
    return sum(right) / len(right)


def values_of(results: list[Any]) -> list[dict[str, Any]]:
    return [{} if isinstance(result, Exception) else result.value for result in results]


def quality(arguments: argparse.Namespace, records: Records) -> None:
    texts, names = [text for text, _ in records], list(records[0][1])
    with load(arguments) as model:
        runs = {
            title: list(model.extract_many(texts, schema(quotes=quotes), on_error="return", max_tokens=200))
            for title, quotes in (("quotes", True), ("plain strings", False))
        }
    rows = []
    for title, results in runs.items():
        values = values_of(results)
        copied = [
            (value[name], text)
            for text, value in zip(texts, values, strict=True)
            for name in QUOTED
            if value.get(name) is not None
        ]
        verbatim = f"{sum(bool(quote) and quote in text for quote, text in copied)} of {len(copied)}"
        right = [
            sum(value.get(name, ...) == gold[name] for (_, gold), value in zip(records, values, strict=True))
            for name in names
        ]
        rows.append([title, verbatim, f"{accuracy(records, values):.1%}", *right])
    table(f"{len(records)} records", ["", "verbatim", "fields right", *names], rows)
    judged = [
        (name, result.fields[f"/{name}"].confidence, result.value[name] == answer)
        for (_, gold), result in zip(records, runs["quotes"], strict=True)
        if not isinstance(result, Exception)
        for name, answer in gold.items()
    ]
    groups = {
        "all": names,
        "quotes": list(QUOTED),
        "enum and boolean": [name for name in names if name not in QUOTED],
    }
    rows = [
        [title, *_finds_errors([one[1:] for one in judged if one[0] in members])]
        for title, members in groups.items()
    ]
    table("Confidence, with quotes", ["fields", "count", "wrong", "wrong in the least sure fifth", "AUROC"], rows)


def _finds_errors(judged: list[tuple[float, bool]]) -> list[object]:
    """AUROC is the chance that a right field has more confidence than a wrong one."""
    right, wrong = ([sure for sure, ok in judged if ok == wanted] for wanted in (True, False))
    wins = sum((a > b) + (a == b) / 2 for a in right for b in wrong)
    caught = sum(not ok for _, ok in sorted(judged, key=lambda one: one[0])[: len(judged) // 5])
    return [len(judged), len(wrong), caught, wins / (len(right) * len(wrong)) if right and wrong else "none"]


def peer_extractor(model: tokentree.Model, url: str, slots: int) -> Extractor:
    """llama-server, with the prompt that `extract` writes, and the start of that already in each slot."""
    prompter, client = (
        Prompter(model, json.dumps(schema(quotes=True)), "", ()),
        httpx.Client(base_url=url, timeout=600),
    )

    def ask(text: str, most: int = 200) -> Any:
        body = {"messages": prompter.messages(text), "temperature": 0, "top_k": 1, "max_tokens": most}
        reply = client.post("/v1/chat/completions", json=body | {"json_schema": schema(quotes=False)})
        choice = reply.raise_for_status().json()["choices"][0]
        if choice["finish_reason"] != "stop":
            return {}
        value = json.loads(choice["message"]["content"])
        jsonschema.validate(value, schema(quotes=False))  # Otherwise the server has ignored the schema.
        return value

    def extract(texts: list[str], most: int = 200) -> list[Any]:
        with ThreadPoolExecutor(slots) as pool:
            return list(pool.map(partial(ask, most=most), texts))

    extract(["Hello"] * slots, 1)
    return extract


def extracted(model: tokentree.Model, texts: list[str]) -> list[Any]:
    return values_of(list(model.extract_many(texts, schema(quotes=True), on_error="return", max_tokens=200)))


def source_size(arguments: argparse.Namespace, records: Records) -> None:
    """The same prompt, with its quotes drawn from the message alone and then from 100 KB more."""
    prose = "".join(path.read_text() for path in sorted(Path(tokentree.__file__).parent.rglob("*.py")))[:100_000]
    draw = random.Random(arguments.seed)
    chinese = "".join(chr(0x4E00 + min(int(draw.expovariate(1 / 600)), 20_000)) for _ in range(33_334))
    with load(arguments) as model:
        prompter, rows = Prompter(model, json.dumps(schema(quotes=True)), "", ()), []
        text = records[0][0]
        for title, more in ("warm-up", ""), ("none", ""), ("100 KB of code", prose), ("100 KB of Chinese", chinese):
            start, cpu = time.perf_counter(), time.process_time()
            result = model.generate(prompter.messages(text), schema=schema(quotes=True), sources=[text, more])
            rows.append([title, time.perf_counter() - start, time.process_time() - cpu, len(result.tokens)])
    table("One record", ["second source", "seconds", "CPU seconds", "tokens"], rows[1:])


def memory(arguments: argparse.Namespace, _: Records) -> None:
    """The command's peak memory. A toy model stands in, so that 10,000 rows take minutes."""
    rows = []
    for count in arguments.rows:
        with tempfile.TemporaryDirectory() as folder:
            draw, source = random.Random(arguments.seed), Path(folder, "in.jsonl")
            with source.open("w") as file:
                file.writelines(json.dumps({"text": message(draw)[0]}) + "\n" for _ in range(count))
            command = [sys.executable, "-c", f"from {__spec__.name} import on_toy; on_toy()", "extract", "-q"]
            shape = {
                "type": "object",
                "properties": {"a": {"type": "string", "format": "quote"}},
                "required": ["a"],
            }
            command += ["--schema", json.dumps(shape), "--input", str(source), "--output", f"{folder}/out.jsonl"]
            rows.append([count, float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)])
    table("tokentree extract --input", ["rows", "peak MB"], rows)


def on_toy() -> None:
    """Run the command line on the toy model, and print the process's peak memory."""
    from collections import deque

    import tokentree.model
    from tests.toy import reciter
    from tokentree.cli import app

    model = reciter('{"a": "the"}', after="<s>a\n", context=1024)
    model.runtime.passes, model.runtime.seen = deque(maxlen=1), deque(maxlen=1)  # The toy's own logs.
    tokentree.model.load = lambda **_: model
    app(standalone_mode=False)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10))


def main() -> None:
    parts = {"quality": quality, "source": source_size, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--model", default=GRANITE)
    parser.add_argument("--dtype", help="run on transformers in this type, in place of the Q8_0 file")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--records", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rows", nargs="+", type=int, default=[1_000, 10_000], help="memory: sizes of the input")
    arguments = parser.parse_args()
    parts[arguments.part](arguments, messages(arguments.records, arguments.seed))


if __name__ == "__main__":
    main()
