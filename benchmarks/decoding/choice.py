"""`choose` against scoring all options in one batch, and how much of a large set pruning leaves unscored."""

import argparse
import random
import re
import time
from collections import Counter
from pydoc_data.topics import topics

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tokentree
from tokentree.backends.protocol import Path
from tokentree.engine.choice.chooser import Chooser, _depth_first
from tokentree.options import ChoiceOptions
from tools.assets import SMALL

from ..common import rounds
from ..labelling.tickets import LABELS, PROBLEMS, SUBJECTS, ticket
from ..speed.peers import report_seconds


def prompts(count: int, draw: random.Random) -> list[str]:
    examples = list(zip(draw.choices(SUBJECTS, k=4), draw.sample(list(PROBLEMS), 4), strict=True))
    shots = "".join(f"Ticket: {ticket(draw, *pair)}\nLabel: {' '.join(pair)}\n\n" for pair in examples)
    return [f"{shots}Ticket: {ticket(draw)}\nLabel:" for _ in range(count)]


def labels(model: tokentree.Model, texts: list[str]) -> None:
    peer, words = AutoModelForCausalLM.from_pretrained(SMALL, dtype="float32"), AutoTokenizer.from_pretrained(SMALL)
    rankings: dict[str, list[list[str]]] = {"ours": [], "peer": [], "peer, ended": []}
    ends = torch.tensor([not re.match(r"\w", words.decode([token])) for token in range(len(words))])

    def ours(text: str) -> list[float]:
        model._engine.backend.clear()
        start = time.perf_counter()
        rankings["ours"].append(list(model.choose(text, LABELS).probabilities))
        return [time.perf_counter() - start]

    @torch.inference_mode()
    def batched(text: str) -> list[float]:
        """The prompt is read once, and its cache is repeated for a padded batch of the options."""
        start, plain, ended = time.perf_counter(), {}, {}
        prompt = peer(torch.tensor([words.encode(text)]), logits_to_keep=1)
        options = [words.encode(f" {label}") for label in LABELS]
        padded = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, options)), batch_first=True)
        prompt.past_key_values.batch_repeat_interleave(len(options))
        batch = peer(padded, past_key_values=prompt.past_key_values).logits
        for label, ids, logits in zip(LABELS, options, batch, strict=True):
            rows = torch.cat([prompt.logits[0], logits[: len(ids)]]).log_softmax(-1)
            plain[label] = rows[range(len(ids)), ids].sum().item()
            ended[label] = plain[label] + rows[-1, ends].logsumexp(0).item()
        seconds = time.perf_counter() - start
        for name, scores in ("peer", plain), ("peer, ended", ended):
            rankings[name].append(sorted(LABELS, key=scores.__getitem__, reverse=True))
        return [seconds]

    results = rounds({"tokentree": ours, "transformers, batched": batched}, texts)
    seconds = {name: [row[0] for row in rows] for name, rows in results.items()}
    report_seconds(f"Choosing among {len(LABELS)} labels, prompt included", seconds)
    for name in "peer", "peer, ended":
        both = list(zip(rankings["ours"], rankings[name], strict=True))
        same = [sum(a[:size] == b[:size] for a, b in both) for size in (1, 10, len(LABELS))]
        rho = min(np.corrcoef(range(len(a)), [b.index(one) for one in a])[0, 1] for a, b in both)
        print(f"{name}: same winner, top 10, whole ranking on {same} of {len(both)}; rank correlation >= {rho:.4f}")


def pruning(model: tokentree.Model, texts: list[str], draw: random.Random) -> None:
    common = [word for word, _ in Counter(re.findall(r"\b[a-z]{3,}\b", "".join(topics.values()))).most_common(2000)]
    options = set(LABELS)
    while len(options) < 10_000:
        options.add(" ".join(draw.sample(common, draw.randint(1, 4))))
    chooser, shares, rows = Chooser(model._engine.spec, model._engine.experience, sorted(options)), [], [0]
    evaluate = model._engine.backend.evaluate

    def counting(paths: list[Path], *more: object) -> object:
        rows[0] += len(paths)
        return evaluate(paths, *more)

    model._engine.backend.evaluate = counting
    for text in texts:
        rows[0], settings = 0, ChoiceOptions(prune=True)
        model._engine.finish(chooser.task(text, settings))
        trie = chooser._open(text, settings)[1]
        shares.append(rows[0] / sum(1 for _ in _depth_first(trie, (trie.root, Path()))))
    print(f"\n10,000 options, pruned: {np.median(shares):.2%} of the trie (median), {max(shares):.2%} at most")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    draw, model = random.Random(arguments.seed), tokentree.load(SMALL, dtype="float32", device="cpu")
    labels(model, prompts(arguments.prompts, draw))
    pruning(model, prompts(10, draw), draw)


if __name__ == "__main__":
    main()
