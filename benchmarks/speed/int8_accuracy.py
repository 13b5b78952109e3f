"""How far int8, Q8_0 and Q4_0 are from float32: the mean KL divergence of the next token, on code and on prose."""

import argparse
import inspect
import tarfile
from itertools import accumulate
from pydoc_data.topics import topics

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tokentree
from tokentree.extend import Path
from tools.assets import LARGE, MEDIUM, gguf

from ..common import table

TEXTS = {"code": inspect.getsource(tarfile.TarFile), "prose": topics["exceptions"] + topics["objects"]}


def log_probabilities(model: tokentree.Model, tokens: list[int]) -> torch.Tensor:
    _, *paths = accumulate(tokens, Path, initial=Path())
    return torch.tensor(np.stack(model._engine.backend.evaluate(paths).logits)).log_softmax(-1)


def measure(name: str, size: int, kinds: list[str]) -> list[list[object]]:
    words = AutoTokenizer.from_pretrained(name)
    texts = [words.encode(text[: 16 * size])[:size] for text in TEXTS.values()]
    exact = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    with torch.inference_mode():
        expected = [exact(torch.tensor([tokens])).logits[0].log_softmax(-1) for tokens in texts]
    del exact
    rows = []
    for kind in kinds:
        with tokentree.load(name, dtype=kind) if kind == "int8" else tokentree.load(gguf(name, kind)) as model:
            pairs = list(zip(expected, (log_probabilities(model, tokens) for tokens in texts), strict=True))
        divergences = [f"{(true.exp() * (true - found)).sum(-1).mean():.4f}" for true, found in pairs]
        same = torch.cat([true.argmax(-1) == found.argmax(-1) for true, found in pairs]).float().mean()
        rows.append([kind, *divergences, f"{same:.1%}"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    models = [MEDIUM, LARGE, "ibm-granite/granite-4.0-350m", "HuggingFaceTB/SmolLM3-3B"]
    parser.add_argument("--models", nargs="+", default=models)
    parser.add_argument("--tokens", type=int, default=256, help="of each text")
    parser.add_argument("--kinds", nargs="+", default=["int8", "q8_0", "q4_0"])
    flags = parser.parse_args()
    for name in flags.models:
        table(
            name,
            ["", *(f"KL, {kind}" for kind in TEXTS), "same best token"],
            measure(name, flags.tokens, flags.kinds),
        )


if __name__ == "__main__":
    main()
