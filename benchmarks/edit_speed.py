"""The whole time of an edit that names its place, on a cold cache, against llama-server rewriting the file."""

import argparse
import ast
import json
import time
from contextlib import suppress
from itertools import product
from pathlib import Path
from statistics import mean

import httpx

import tokentree
from tokentree.text.chat import encode_chat
from tools.assets import GRANITE, gguf, release
from tools.assets import llama_server as program
from tools.servers import llama_server

from .common import table
from .edits import edit_request
from .llama_server import FENCE, MODES

# Each is an instruction, and the word whose first occurrence it should replace by another.
EDITS = (
    ("In _check_multicommand, raise TypeError instead of RuntimeError.", "RuntimeError", "TypeError"),
    ("In iter_params_for_processing, catch LookupError instead of ValueError.", "ValueError", "LookupError"),
    ("In _complete_visible_commands, use endswith instead of startswith.", "startswith", "endswith"),
)
SIZES = 150, 200, 1000, 2000
N_GRAM = [mode for mode in MODES if mode != "plain"]


def start_of_file(size: int) -> str:
    """The first lines of click's core.py, as many as still parse. All of the edits fall in the first 150."""
    lines = (release("click", "8.0.4") / "click/core.py").read_text(encoding="utf-8").splitlines(keepends=True)
    for end in range(size, 2 * size):
        with suppress(SyntaxError):
            ast.parse(text := "".join(lines[:end]))
            return text
    raise AssertionError("no start of the file parses")


def ours(source: Path | str, text: str, dtype: str | None = None) -> tuple[float, int]:
    """The mean time, and how many edits were right. Each gets a newly loaded model, which has cached nothing."""
    times, right = [], 0
    for instruction, old, new in EDITS:
        with tokentree.load(source, device="cpu", dtype=dtype) as model:
            start = time.perf_counter()
            result = model.edit(text, instruction, filename="core.py")
            times.append(time.perf_counter() - start)
        right += result.text == text.replace(old, new, 1)
    return mean(times), right


def theirs(file: Path, text: str, mode: str, flash: str, limit: float) -> tuple[float, bool]:
    """The time for the first edit, and whether the whole file was written. It is given up after `limit` seconds."""
    with tokentree.load(file, device="cpu", context=256) as model:
        prompt = encode_chat(model.tokenizer, edit_request(text, EDITS[0][0]), {})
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=GRANITE)
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES)
    parser.add_argument("--against", nargs="*", type=int, default=[150, 1000], help="sizes to run llama-server on")
    parser.add_argument("--modes", nargs="+", default=N_GRAM, choices=N_GRAM)
    parser.add_argument("--limit", type=float, default=180, help="most seconds for one llama-server request")
    arguments = parser.parse_args()
    file, modes, rows = gguf(arguments.model), arguments.modes, []
    with tokentree.load(file, device="cpu") as model:  # Imports the libraries, and pages the weights in.
        model.edit("x = 1\n", "Make it 2.", filename="a.py", check=False)
    for size in arguments.sizes:
        text = start_of_file(size)
        seconds, right = ours(file, text)
        row = [text.count("\n"), seconds, f"{right} of {len(EDITS)}", "", "", ""]
        if size in arguments.against:
            results: dict[tuple[str, str], tuple[float, bool]] = {}
            for mode, flash in product(modes, ["on", "off"]):  # A setting that has lost already need not finish.
                limit = min([arguments.limit, *(time for time, _ in results.values())])
                results[mode, flash] = theirs(file, text, mode, flash, limit)
            best = min(results, key=lambda setting: results[setting][0])
            peer, finished = results[best]
            bound = "" if finished else "over "
            row[3:] = [f"{bound}{peer:.1f}", f"{best[0]}, flash {best[1]}", f"{bound}{peer / seconds:.1f}x"]
            modes = [best[0]]  # Longer files are run only in the best mode so far.
        seconds, right = ours(arguments.model, text, "int8")
        rows.append([*row, seconds, f"{right} of {len(EDITS)}"])
    header = ["lines", "tokentree, s", "right", "llama-server, s", "its best mode", "ratio", "int8, s", "right"]
    table(f'{file.stem}. "Over" means that llama-server had not written the whole file by then.', header, rows)


if __name__ == "__main__":
    main()
