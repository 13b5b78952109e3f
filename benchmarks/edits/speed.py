"""The whole time of an edit that names its place, on a cold cache, against llama-server rewriting the file."""

import argparse
import ast
import json
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import mean

import httpx

import tokentree
from tokentree.chat.messages import encode_chat
from tools.assets import SMOLLM3, gguf, release
from tools.assets import llama_server as program
from tools.servers import llama_server

from ..common import rounds, table
from ..speed.jobs import FENCE
from ..speed.trial import MODES
from .releases import edit_request

Edit = tuple[str, str, str]
"""An instruction, and the text whose first occurrence it should replace by another."""
EDITS = (
    ("In _check_multicommand, raise TypeError instead of RuntimeError.", "RuntimeError", "TypeError"),
    ("In iter_params_for_processing, catch LookupError instead of ValueError.", "ValueError", "LookupError"),
    ("In _complete_visible_commands, use endswith instead of startswith.", "startswith", "endswith"),
    (
        "In augment_usage_errors, catch MissingParameter instead of BadParameter.",
        "except BadParameter",
        "except MissingParameter",
    ),
    ("In batch, use zip_longest instead of zip.", "zip(", "zip_longest("),
)
SIZES = 200, 1000, 2000


def start_of_file(size: int) -> str:
    """The first lines of click's core.py, as many as still parse. All of the edits fall in the first 200."""
    lines = (release("click", "8.0.4") / "click/core.py").read_text(encoding="utf-8").splitlines(keepends=True)
    for end in range(size, 2 * size):
        with suppress(SyntaxError):
            ast.parse(text := "".join(lines[:end]))
            return text
    raise AssertionError("no start of the file parses")


def ours(file: Path, text: str, edit: Edit) -> tuple[float, bool]:
    """The time on a newly loaded model, which has cached nothing, and whether the edit was right."""
    instruction, old, new = edit
    with tokentree.load(file, device="cpu") as model:
        start, edited = time.perf_counter(), None
        with suppress(tokentree.EditError):
            edited = model.edit(text, instruction, filename="core.py").text
        return time.perf_counter() - start, edited == text.replace(old, new, 1)


def theirs(file: Path, text: str, setting: str, limit: float, edit: Edit) -> tuple[float, bool]:
    """The time, and whether the whole file was written. It is given up after `limit` seconds."""
    with tokentree.load(file, device="cpu", context=256) as model:
        prompt = encode_chat(model.tokenizer, edit_request(text, edit[0]), {})
    body = {"prompt": prompt, "n_predict": len(prompt), "temperature": 0, "samplers": ["top_k"], "top_k": 1}
    body |= {"stop": [FENCE[1:]], "stream": True, "return_progress": True, "cache_prompt": False}
    flags = f"-c {2 * len(prompt) + 256} -np 1 -b 512 --cache-ram 0 {setting}".split()
    with llama_server(program(), file, *flags) as url:
        start, written = time.perf_counter(), ""
        with httpx.stream("POST", f"{url}/completion", json=body, timeout=600) as answer:
            for line in answer.raise_for_status().iter_lines():
                if line.startswith("data: "):  # Other lines keep the connection alive.
                    written += json.loads(line.removeprefix("data: ")).get("content", "")
                if time.perf_counter() - start > limit:
                    break
        return time.perf_counter() - start, len(written) > 0.95 * len(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMOLLM3)
    parser.add_argument("--kind", default="q4_k_m")
    parser.add_argument("--peer", default=MODES["ngram-simple"], help="llama-server's flags; see same_file's trial")
    parser.add_argument("--limit", type=float, default=3600, help="most seconds for llama-server; 0 leaves it out")
    arguments = parser.parse_args()
    file, texts = gguf(arguments.model, arguments.kind), {size: start_of_file(size) for size in SIZES}
    ours(file, "x = 1\n", ("Make it 2.", "1", "2"))  # Imports the libraries, and pages the weights in.
    contenders = {size: partial(ours, file, text) for size, text in texts.items()}
    # Rewriting takes the same time whatever the edit, and long, so the peer runs once, between our rounds.
    before = rounds(contenders, EDITS[:3])
    peer = theirs(file, texts[1000], arguments.peer, arguments.limit, EDITS[0]) if arguments.limit else None
    results = {size: before[size] + own for size, own in rounds(contenders, EDITS[3:]).items()}
    seconds = {size: mean(taken for taken, _ in own) for size, own in results.items()}
    rows = [[texts[size].count("\n"), seconds[size], sum(right for _, right in results[size])] for size in SIZES]
    table(file.stem, ["lines", "seconds", f"right, of {len(EDITS)}"], rows)
    if peer:
        end = "rewrote" if peer[1] else "was stopped while rewriting"
        print(
            f"\nllama-server {end} 1,000 lines after {peer[0]:.0f} s, {peer[0] / seconds[1000]:.1f} times our time."
        )


if __name__ == "__main__":
    main()
