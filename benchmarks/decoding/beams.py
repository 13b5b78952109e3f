"""Beam search against transformers' `num_beams`: time, and the cache that the beams take."""

import argparse
import random
from collections.abc import Callable
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM

import tokentree
from tools.assets import SMALL, gguf

from ..common import rounds, speed_up, table, timed

NEW = 32


def peak_cells(model: tokentree.Model, prompt: list[int], beams: int) -> tuple[int, int]:
    """The most cache cells in use, and the most that were allocated."""
    backend, used, allocated = model._engine.backend, 0, 0
    backend.clear()
    evaluate = backend.evaluate

    def watched(*arguments: object) -> object:
        nonlocal used, allocated
        evaluation = evaluate(*arguments)
        used, allocated = max(used, backend.size), max(allocated, len(backend.runtime.positions))
        return evaluation

    backend.evaluate = watched
    model.generate(prompt, beams=beams, max_tokens=NEW, banned_tokens=[2])
    del backend.evaluate
    return used, allocated


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    models = {
        "tokentree on transformers": tokentree.load(SMALL, dtype="float32", device="cpu"),
        "tokentree on llama.cpp": tokentree.load(gguf(SMALL, "f32"), device="cpu"),
    }
    first, peer = next(iter(models.values())), AutoModelForCausalLM.from_pretrained(SMALL, dtype="float32")
    text, draw = "".join(topics.values()), random.Random(arguments.seed)
    starts = draw.sample(range(len(text) - 20_000), arguments.prompts)
    prompts = [first.tokenize(text[at : at + 20_000]) for at in starts]

    def ours(model: tokentree.Model, beams: int) -> Callable[[list[int]], list[float]]:
        def run(prompt: list[int]) -> list[float]:
            model._engine.backend.clear()
            return [timed(lambda: model.generate(prompt, beams=beams, max_tokens=NEW, banned_tokens=[2]))]

        return run

    def theirs(beams: int) -> Callable[[list[int]], list[float]]:
        options = {"num_beams": beams, "max_new_tokens": NEW, "min_new_tokens": NEW, "do_sample": False}
        return lambda prompt: [timed(lambda: peer.generate(torch.tensor([prompt]), **options))]

    for beams in 4, 8:
        contenders = {"transformers": theirs(beams)} | {name: ours(model, beams) for name, model in models.items()}
        rounds(contenders, [prompts[0][:4]])  # Warms up.
        seconds = {
            name: [row[0] for row in rows]
            for name, rows in rounds(contenders, [prompt[:332] for prompt in prompts]).items()
        }
        rows = [
            [name, sum(own) / len(own), speed_up(own, seconds["transformers"])] for name, own in seconds.items()
        ]
        table(
            f"{beams} beams, 332 tokens in and {NEW} out, float32",
            ["", "seconds, prompt included", "speed-up"],
            rows,
        )
    rows = [[beams, *peak_cells(first, prompts[0][:2000], beams)] for beams in (1, 8)]
    table("Cache cells after a 2,000-token prompt", ["beams", "used", "allocated"], rows)


if __name__ == "__main__":
    main()
