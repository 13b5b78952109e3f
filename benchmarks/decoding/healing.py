"""Token healing: accuracy at random cuts of code and prose, and what it costs."""

import argparse
import random
import re
import statistics
import sysconfig
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any
from unittest.mock import patch

import tokentree
from tokentree.backends.llamacpp.native import Weights
from tokentree.backends.llamacpp.tokenizer import read_tokenizer
from tokentree.engine.decoding.healing import Opening, covering_paths
from tokentree.tokenizer.vocabulary import Vocabulary
from tools.assets import SMALL, llama_source

from ..common import rounds, speed_up, table, timed

MODES = "off", "last", "dynamic-once", "dynamic", "rollback-3", "exact"
CONTEXT, AHEAD = 200, 4
KINDS = {
    "inside a word": r"\w\|\w",
    "inside punctuation": r"[^\w\s]\|[^\w\s]",
    "in an indent": r"\n +\|.",
    "inside a run of spaces": r" \| ",
    "after a space": r" \|.",
    "other": r".",
}
Cut = tuple[str, str]


def corpora() -> dict[str, str]:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return {
        "Python's standard library": "".join(file.read_text(encoding="utf-8") for file in files),
        "Python's documentation": "".join(topics.values()),
    }


def cuts(text: str, count: int, seed: int) -> list[Cut]:
    offsets = random.Random(seed).sample(range(CONTEXT, len(text) - AHEAD), count)
    return [(text[at - CONTEXT : at], text[at : at + AHEAD]) for at in offsets]


def kind(cut: Cut) -> str:
    marked = f"{cut[0]}|{cut[1][0]}"
    return next(name for name, pattern in KINDS.items() if re.search(rf"{pattern}\Z", marked, re.DOTALL))


def ours(model: tokentree.Model, sample: list[Cut]) -> dict[str, list[str]]:
    requests = (tokentree.Request(before, heal=mode) for before, _ in sample for mode in MODES)
    texts = [result.text for result in model.generate_many(requests, max_tokens=AHEAD, lookup=False)]
    return {mode: texts[at :: len(MODES)] for at, mode in enumerate(MODES)}


def transformers_healing(model: tokentree.Model, dtype: str, sample: list[Cut]) -> list[str]:
    """`token_healing=True` runs `heal_tokens` and then decodes greedily, which is done here in batches.

    It strips the prompt. If the model writes the stripped whitespace again, that counts as right.
    """
    import transformers

    peer = transformers.AutoModelForCausalLM.from_pretrained(SMALL, dtype=dtype)
    words = transformers.AutoTokenizer.from_pretrained(SMALL)

    def heal(ids: Any) -> list[int]:
        try:
            return list(peer.heal_tokens(ids, words)[0].tolist())
        except KeyError:  # It fails on some last tokens. Those prompts go on unhealed.
            return list(ids[0].tolist())

    vocabulary = words.get_vocab()
    trie = transformers.generation.utils.ExtensionsTrie(vocabulary)  # It would build the same one for every prompt.
    with (
        patch.object(words, "get_vocab", lambda: vocabulary),
        patch("transformers.generation.utils.ExtensionsTrie", lambda _: trie),
    ):
        healed = [heal(words(text, return_tensors="pt").input_ids) for text, _ in sample]
    results = model.generate_many(healed, max_tokens=AHEAD + 2, lookup=False)
    texts = (words.decode(tokens) + result.text for tokens, result in zip(healed, results, strict=True))
    kept = (before.lstrip() for before, _ in sample)
    return [text[len(start) :] if text.startswith(start) else "" for text, start in zip(texts, kept, strict=True)]


def accuracy(model: tokentree.Model, dtype: str, count: int, seed: int) -> None:
    for name, text in corpora().items():
        sample = cuts(text, count, seed)
        answers = ours(model, sample) | {"transformers": transformers_healing(model, dtype, sample)}
        groups = {"all": list(range(count))} | {
            k: [n for n, cut in enumerate(sample) if kind(cut) == k] for k in KINDS
        }
        rows = []
        for group, members in groups.items():
            right = [
                [
                    sum(texts[n][:size] == sample[n][1][:size] for n in members) / max(len(members), 1)
                    for size in (1, AHEAD)
                ]
                for texts in answers.values()
            ]
            rows.append([group, len(members), *(f"{100 * one:.1f} / {100 * four:.1f}" for one, four in right)])
        table(f"{name}: % right, next 1 / next {AHEAD} characters", ["cut", "cuts", *answers], rows)
        words = model.tokenizer
        nodes = [len(Opening.of(words, words.encode(before), "exact").forks) - 1 for before, _ in sample]
        print(
            f"\nTree nodes below the shared prefix: {statistics.mean(nodes):.1f} on average, {max(nodes)} at most."
        )


def costs(model: tokentree.Model, seed: int) -> None:
    text = next(iter(corpora().values()))
    spell = model.tokenizer.vocabulary.spell
    offsets = random.Random(seed).sample(range(5000, len(text)), 20)
    prompts = [spell(model.tokenize(text[at - 5000 : at])[-500:]).decode(errors="ignore") for at in offsets]

    def first_token(mode: str) -> Callable[[str], tuple[float, float]]:
        def run(prompt: str) -> tuple[float, float]:
            model._engine.backend.clear()
            start = time.perf_counter()
            result = model.generate(prompt, max_tokens=1, heal=mode)
            return time.perf_counter() - start, result.stats.forward_passes

        return run

    results = rounds({mode: first_token(mode) for mode in ("off", "exact")}, prompts)
    seconds, passes = ({mode: [row[at] for row in rows] for mode, rows in results.items()} for at in (0, 1))
    rows = [
        [mode, 1000 * statistics.mean(own), speed_up(own, seconds["off"]), statistics.mean(passes[mode])]
        for mode, own in seconds.items()
    ]
    table("Time to the first token, 500-token prompts", ["heal", "ms", "against off", "passes"], rows)

    qwen = read_tokenizer(Weights(bytes(llama_source() / "models/ggml-vocab-qwen2.gguf"), vocabulary_only=True))
    pieces = qwen.vocabulary.pieces
    work = {f"build the index of {len(pieces):,} tokens": lambda: Vocabulary(pieces, {}).spanning(b"")}
    for label, character in ("spaces", " "), ("letters", "a"):
        for size in 1_000, 100_000:
            tokens = qwen.encode("x" + character * size)
            work[f"find the paths after {size:,} {label}"] = partial(covering_paths, qwen, tokens)
    table(
        "Healing's own work",
        ["", "ms"],
        [[name, 1000 * min(timed(run) for _ in range(3))] for name, run in work.items()],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuts", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dtype", default="float32")
    arguments = parser.parse_args()
    model = tokentree.load(SMALL, dtype=arguments.dtype)
    costs(model, arguments.seed)
    if arguments.cuts:
        accuracy(model, arguments.dtype, arguments.cuts, arguments.seed)


if __name__ == "__main__":
    main()
