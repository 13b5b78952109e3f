"""The whole time of an edit that names its place, on a cold cache, against llama-server rewriting the file."""

import argparse
import ast
import json
import time
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from statistics import mean

import httpx

import tokentree
from tokentree.text.chat import encode_chat
from tools.assets import GRANITE, gguf, release
from tools.assets import llama_server as program
from tools.servers import llama_server

from .common import rounds, speed_up, table
from .edits import edit_request
from .llama_server import FENCE, MODES

Edit = tuple[str, str, str]
"""An instruction, and the text whose first occurrence it should replace by another."""
EDITS = (
    ("In _check_multicommand, raise TypeError instead of RuntimeError.", "RuntimeError", "TypeError"),
    ("In iter_params_for_processing, catch LookupError instead of ValueError.", "ValueError", "LookupError"),
    ("In _complete_visible_commands, use endswith instead of startswith.", "startswith", "endswith"),
    (
        "In augment_usage_errors, catch MissingParameter instead of BadParameter.",
        "t BadParameter",
        "t MissingParameter",
    ),
    ("In batch, use zip_longest instead of zip.", "zip(", "zip_longest("),
)
SIZES = 150, 1000, 2000
PEER = "llama-server"
N_GRAM = [mode for mode in MODES if mode != "plain"]


def start_of_file(size: int) -> str:
    """The first lines of click's core.py, as many as still parse. All of the edits fall in the first 150."""
    lines = (release("click", "8.0.4") / "click/core.py").read_text(encoding="utf-8").splitlines(keepends=True)
    for end in range(size, 2 * size):
        with suppress(SyntaxError):
            ast.parse(text := "".join(lines[:end]))
            return text
    raise AssertionError("no start of the file parses")


def ours(source: Path | str, dtype: str | None, text: str, edit: Edit) -> tuple[float, bool]:
    """The time on a newly loaded model, which has cached nothing, and whether the edit was right."""
    instruction, old, new = edit
    with tokentree.load(source, device="cpu", dtype=dtype) as model:
        start, edited = time.perf_counter(), None
        with suppress(tokentree.EditError):
            edited = model.edit(text, instruction, filename="core.py").text
        return time.perf_counter() - start, edited == text.replace(old, new, 1)


def theirs(file: Path, text: str, mode: str, flash: str, limit: float, edit: Edit) -> tuple[float, bool]:
    """The time, and whether the whole file was written. It is given up after `limit` seconds."""
    with tokentree.load(file, device="cpu", context=256) as model:
        prompt = encode_chat(model.tokenizer, edit_request(text, edit[0]), {})
    body = {"prompt": prompt, "n_predict": len(prompt), "temperature": 0, "samplers": ["top_k"], "top_k": 1}
    body |= {"stop": [FENCE[1:]], "stream": True, "return_progress": True, "cache_prompt": False}
    flags = f"-c {2 * len(prompt) + 256} -np 1 -b 512 --cache-ram 0 -fa {flash} {MODES[mode]}".split()
    with llama_server(program(), file, *flags) as url:
        start, written = time.perf_counter(), ""
        with httpx.stream("POST", f"{url}/completion", json=body, timeout=600) as answer:
            for line in answer.raise_for_status().iter_lines():
                written += json.loads(line.removeprefix("data: ")).get("content", "") if line else ""
                if time.perf_counter() - start > limit:
                    break
        return time.perf_counter() - start, len(written) > 0.95 * len(text)


def best_setting(file: Path, text: str, modes: list[str], limit: float) -> tuple[str, str]:
    """llama-server's fastest mode and kind of attention. A setting that has lost already need not finish."""
    seconds: dict[tuple[str, str], float] = {}
    for mode, flash in product(modes, ["on", "off"]):
        seconds[mode, flash], _ = theirs(file, text, mode, flash, min([limit, *seconds.values()]), EDITS[0])
    return min(seconds, key=seconds.__getitem__)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=GRANITE)
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES)
    parser.add_argument("--against", nargs="*", type=int, default=[150, 1000], help="sizes to run llama-server on")
    parser.add_argument("--modes", nargs="+", default=N_GRAM, choices=N_GRAM)
    parser.add_argument("--limit", type=float, default=180, help="most seconds for one llama-server request")
    arguments = parser.parse_args()
    file, rows = gguf(arguments.model), []
    ours(file, None, "x = 1\n", ("Make it 2.", "1", "2"))  # Imports the libraries, and pages the weights in.
    if arguments.against:
        mode, flash = best_setting(file, start_of_file(min(arguments.against)), arguments.modes, arguments.limit)
        print(f"llama-server is fastest with {mode}, flash {flash}.")
    for size in arguments.sizes:
        text = start_of_file(size)
        contenders = {"Q8_0": partial(ours, file, None, text), "int8": partial(ours, arguments.model, "int8", text)}
        if size in arguments.against:
            contenders[PEER] = partial(theirs, file, text, mode, flash, arguments.limit)
        results = rounds(contenders, EDITS)
        seconds = {name: [row[0] for row in own] for name, own in results.items()}
        for name, own in results.items():
            ratio = speed_up(seconds[name], seconds[PEER]) if PEER in seconds and name != PEER else ""
            rows.append([text.count("\n"), name, mean(seconds[name]), ratio, sum(row[1] for row in own)])
    header = ["lines", "", "seconds", "speed-up", f"of {len(EDITS)}: right, or for llama-server written whole"]
    table(
        f"{file.stem}. Where llama-server did not write the whole file, a speed-up is a lower bound.", header, rows
    )


if __name__ == "__main__":
    main()
