"""tokentree's own costs: time per token, start-up and peak memory."""

import statistics
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import httpx
import numpy as np

import tokentree
from tokentree import Model
from tokentree.backends.caches.tree import TreeCache
from tokentree.backends.llamacpp.native import Weights
from tokentree.backends.llamacpp.tokenizer import read_tokenizer
from tokentree.backends.protocol import Logits, Slot
from tokentree.engine.decoding.gumbel import sample
from tokentree.engine.engine import Engine
from tokentree.options import Options
from tools.assets import MEDIUM, SMALL, gguf, llama_server, llama_source, release
from tools.servers import running

from ..common import rounds, table, timed


class Recital:
    """A runtime that takes almost no time: it recites a text, one token for each position."""

    context = capacity = room = 40_000
    batch, sequences, rows = 512, 64, 64

    def __init__(self, text: list[int], width: int) -> None:
        self._text = text
        self._logits = np.random.default_rng(0).standard_normal((self.rows, width), np.float32)
        self._raised: list[int] = []

    def forward(self, slots: Sequence[Slot]) -> Logits:
        self._logits[range(len(self._raised)), self._raised] = 0
        self._raised = [self._text[slot.position + 1] for slot in slots if slot.wanted]
        self._logits[range(len(self._raised)), self._raised] = 20
        return self._logits[: len(self._raised)]

    def fork(self, source: int, target: int, length: int) -> None: ...
    def cut(self, sequence: int, length: int) -> None: ...
    def clear(self) -> None: ...
    def close(self) -> None: ...


def per_token() -> None:
    words = read_tokenizer(Weights(bytes(llama_source() / "models/ggml-vocab-qwen2.gguf"), vocabulary_only=True))
    files = sorted(release("click", "8.1.7").rglob("*.py"))
    code = words.encode("".join(file.read_text(encoding="utf-8") for file in files))
    modes = {
        "lookup off": {"lookup": False},
        "sampled with top_p, lookup off": {"lookup": False, "temperature": 1, "top_p": 0.9},
        "lookup on": {},
        "with a right prediction": {"prediction": words.vocabulary.spell(code[32_000:33_000]).decode()},
    }
    times: dict[tuple[int, str], list[float]] = {}
    for _ in range(5):
        for context in 1_000, 32_000:  # Both write the same thousand tokens.
            text = code[32_000 - context :]
            for name, options in modes.items():
                model = Model(Engine(TreeCache(Recital(text, len(words.vocabulary))), words))
                stats = model.generate(text[:context], max_tokens=1000, **options).stats
                times.setdefault((context, name), []).append(1e6 * stats.decode_seconds / stats.completion_tokens)
    table(
        f"Microseconds of our own work per token, {len(words.vocabulary):,}-token vocabulary",
        ["context", *modes],
        [[size, *(round(statistics.median(times[size, name])) for name in modes)] for size in (1_000, 32_000)],
    )


def start_up() -> None:
    commands = {
        "python alone": [sys.executable, "-c", "pass"],
        "import tokentree": [sys.executable, "-c", "import tokentree"],
        "tokentree --help": [str(Path(sys.executable).with_name("tokentree")), "--help"],
    }
    runs = {
        name: partial(subprocess.run, command, check=True, capture_output=True)
        for name, command in commands.items()
    }
    table(
        "Start-up",
        ["", "seconds"],
        [[name, statistics.median(timed(run) for _ in range(9))] for name, run in runs.items()],
    )


def memory() -> None:
    file = str(gguf(MEDIUM))
    prompt = "[1000 + n % 300 for n in range(600)]"
    use = f".generate({prompt}, max_tokens=128)"
    programs = {
        "llama.cpp, 360M Q8_0": (
            f"import tokentree; tokentree.load({file!r}, context=4096){use}",
            f"import llama_cpp; llama_cpp.Llama({file!r}, n_ctx=4096)({prompt}, max_tokens=128, temperature=0)",
        ),
    }
    for name, model, dtype in ("135M", SMALL, "float32"), ("360M", MEDIUM, "bfloat16"):
        programs[f"transformers, {name} {dtype}"] = (
            f"import tokentree; tokentree.load({model!r}, dtype={dtype!r}, device='cpu'){use}",
            f"import torch, transformers as t; t.AutoTokenizer.from_pretrained({model!r})('a');"
            f"t.AutoModelForCausalLM.from_pretrained({model!r}, dtype={dtype!r})"
            f".generate(torch.tensor([{prompt}]), max_new_tokens=128, do_sample=False)",
        )
    rows = [[name, *map(_peak, both)] for name, both in programs.items()]
    table("Peak resident memory in MB, 600 tokens in and 128 out", ["", "tokentree", "bare runtime"], rows)


def int8_memory() -> None:
    prompt = [1000 + n % 300 for n in range(600)]
    tokentree.load(MEDIUM, dtype="int8").close()  # Converting is not counted.
    ours = _peak(f"import tokentree; tokentree.load({MEDIUM!r}, dtype='int8').generate({prompt}, max_tokens=128)")
    imports = _peak("import onnxruntime; from transformers import AutoTokenizer")
    with running(llama_server(), "-m", gguf(MEDIUM), "-c", "1024", "-np", "1") as server:
        httpx.post(f"{server.url}/completion", json={"prompt": prompt, "n_predict": 128}, timeout=600)
        theirs = int(Path(f"/proc/{server.process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) // 1024
    table(
        "The same for 360M",
        ["tokentree, int8", "its imports alone", "llama-server, Q8_0"],
        [[ours, imports, theirs]],
    )


def sampling() -> None:
    """Logits that fall off with their rank as a language model's do, from a sure to an unsure position."""
    ranks = np.random.default_rng(0).permutation(np.log(np.arange(1, 151_937, dtype=np.float32)))
    settings = {}, {"top_p": 0.9}, {"top_k": 40, "top_p": 0.95, "min_p": 0.05}

    def microseconds(slope: float, setting: dict[str, float], turn: int) -> list[float]:
        scores, options = -slope * ranks, Options.parse({"temperature": 1, **setting})
        return [
            timed(lambda: [sample(scores, int(scores.argmax()), options, (turn, at)) for at in range(400)]) / 400e-6
        ]

    slopes = 3.0, 1.5, 1.2
    cases = {f"{slope} {one}": partial(microseconds, slope, one) for slope in slopes for one in settings}
    medians = {
        name: round(statistics.median(row[0] for row in rows)) for name, rows in rounds(cases, range(9)).items()
    }
    rows = [[slope, *(medians[f"{slope} {one}"] for one in settings)] for slope in slopes]
    table("Mean microseconds to sample a token, in the median round", ["Zipf exponent", *map(str, settings)], rows)


def _peak(program: str) -> int:
    report = "; print(next(line for line in open('/proc/self/status') if 'VmHWM' in line))"
    done = subprocess.run([sys.executable, "-c", program + report], check=True, capture_output=True, text=True)
    return int(done.stdout.split()[-2]) // 1024


if __name__ == "__main__":
    per_token()
    sampling()
    start_up()
    memory()
    int8_memory()
