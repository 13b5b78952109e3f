"""Real models against transformers' own `generate`: steered edits, unsteered edits and free writing."""

import argparse
import random

import tokentree
from tokentree.chat.messages import encode_chat
from tools.assets import SMALL

from ..common import tokenizer
from ..edits.releases import BENCHMARK, edit_request, pairs, request
from .peers import Job, Runner, ours, report, transformers_peer

INSTRUCTIONS = (
    "Add type hints.",
    "Use single quotes for all strings.",
    "Add a comment above each return statement.",
    "Add a docstring where there is none.",
    "Rename self to this everywhere.",
)
TOPICS = (
    "Write a story about a lighthouse keeper.",
    "Explain how vaccines work.",
    "Describe a walk through a city at night.",
    "Why did the Roman empire fall?",
    "Write a letter to a friend who has moved abroad.",
    "What should I think about before getting a dog?",
)


def workloads(count: int, seed: int) -> dict[str, list[Job]]:
    words = tokenizer()
    short = [pair for pair in pairs(BENCHMARK) if max(map(len, pair)) <= 1500]
    sample = random.Random(seed).sample(short, count + len(INSTRUCTIONS))
    steered, unsteered = [], []
    for before, after in sample[:count]:
        target = words.continuation(after.encode())
        steered.append(Job(encode_chat(words, request(before), {}), len(target), before, target))
    for (before, _), instruction in zip(sample[count:], INSTRUCTIONS, strict=True):
        prompt = encode_chat(words, edit_request(before, instruction), {})
        unsteered.append(Job(prompt, len(words.encode(before)), before))
    free = [Job(encode_chat(words, [{"role": "user", "content": topic}], {}), 32) for topic in TOPICS]
    return {"Steered edits": steered, "Unsteered edits": unsteered, "Free writing": free}


def contenders() -> dict[str, Runner]:
    from transformers import AutoModelForCausalLM

    model = tokentree.load(SMALL, dtype="float32", device="cpu")
    peer = AutoModelForCausalLM.from_pretrained(SMALL, dtype="float32")
    peers = {f"transformers, lookup {size or 'off'}": transformers_peer(peer, size) for size in (None, 10, 20, 40)}
    return {"tokentree": ours(model, drafts=True), "tokentree, no drafts": ours(model, drafts=False), **peers}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    runners, work = contenders(), workloads(arguments.pairs, arguments.seed)
    for run in runners.values():
        run(work["Free writing"][0]._replace(max_tokens=8))
    for name, jobs in work.items():
        report(name, runners, jobs)


if __name__ == "__main__":
    main()
