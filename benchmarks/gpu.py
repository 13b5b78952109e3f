"""The transformers back end on a GPU, against transformers' own `generate`.

The model has Qwen3-8B's shape and random weights, which take as long as trained ones and need no download.
A hook raises the logit of the token that is to come, on the GPU and for both sides alike.
"""

import argparse
import random
import statistics
import tempfile
from collections.abc import Sequence
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch.nn.attention import SDPBackend
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import tokentree
from tokentree.backends.protocol import Path
from tokentree.backends.transformers import network
from tokentree.text.chat import encode_chat
from tools.assets import SMALL

from .common import rounds, table, timed, tokenizer
from .edits import BENCHMARK, pairs, request
from .peers import BONUS, Job, forget, report_seconds

SHAPE = {"hidden_size": 4096, "intermediate_size": 12288, "num_attention_heads": 32, "num_key_value_heads": 8}
SAMPLED = {"temperature": 0.8, "top_p": 0.95}


class Steering:
    """Makes a model recite `text` from any position at which it is given that text's token."""

    def __init__(self, model: Any) -> None:
        self.text: Any = None
        model.register_forward_hook(self._raise, with_kwargs=True)

    def _raise(self, _: Any, __: Any, inputs: dict[str, Any], output: Any) -> None:
        if self.text is None:
            return
        kept = inputs.get("logits_to_keep", 0)
        rows = slice(-kept, None) if isinstance(kept, int) else kept
        positions = inputs["position_ids"][0, rows].clamp(max=len(self.text) - 2)
        bonus = BONUS * (self.text[positions] == inputs["input_ids"][0, rows])
        output.logits[0].scatter_add_(1, self.text[positions + 1, None], bonus[:, None].to(output.logits.dtype))


class Contest:
    def __init__(self, layers: int, device: str) -> None:
        words = AutoTokenizer.from_pretrained(SMALL)
        config = AutoConfig.for_model("qwen3", num_hidden_layers=layers, eos_token_id=words.eos_token_id, **SHAPE)
        with torch.device(device):
            self.peer = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
        with tempfile.TemporaryDirectory() as folder:
            self.peer.save_pretrained(folder)
            words.save_pretrained(folder)
            self.model = tokentree.load(folder, device=device)
        self.backend = self.model._driver.backend
        self._network = self.backend.runtime._network
        self._steerings = Steering(self._network.model), Steering(self.peer)

    def ours(self, job: Job, *, select: bool = True, **options: Any) -> Sequence[float]:
        """Without `select`, every row of logits is copied from the GPU."""
        self._steer(job)
        forget(self.model)
        options = {"max_tokens": job.max_tokens, "prediction": job.prediction, **job.sampling, **options}
        rows = network.device_rows if select else lambda logits: logits.float().cpu().numpy()
        with patch.object(network, "device_rows", rows):
            return [timed(lambda: self._check(job, self.model.generate(job.prompt, **options).tokens))]

    def theirs(self, job: Job, lookup: int | None = None) -> Sequence[float]:
        self._steer(job)
        ids = torch.tensor([job.prompt], device=self.peer.device)
        options = {"max_new_tokens": job.max_tokens, "prompt_lookup_num_tokens": lookup, **job.sampling}
        write = partial(self.peer.generate, ids, do_sample=bool(job.sampling), top_k=None, **options)
        with torch.nn.attention.sdpa_kernel(network._ATTENTION_KERNELS):  # The peer is faster without cuDNN too.
            return [timed(lambda: self._check(job, write()[0, len(job.prompt) :].tolist()))]

    def _steer(self, job: Job) -> None:
        for steering in self._steerings:
            steering.text = torch.tensor(job.prompt + job.target, device=self.peer.device) if job.target else None

    @staticmethod
    def _check(job: Job, tokens: Sequence[int]) -> None:
        if len(tokens) < job.max_tokens or (job.target and list(tokens[: job.max_tokens]) != job.target):
            raise AssertionError("the output is not the one that was to be timed")


def compare(title: str, runners: dict[str, Any], jobs: Sequence[Job]) -> None:
    rounds(runners, jobs[:1])
    report_seconds(title, {name: [row[0] for row in rows] for name, rows in rounds(runners, jobs[1:]).items()})


def edits(contest: Contest, count: int, seed: int) -> None:
    words, jobs = tokenizer(), []
    for before, after in random.Random(seed).sample([one for one in pairs(BENCHMARK) if len(one[1]) < 1500], count):
        target = words.continuation(after.encode())
        jobs.append(Job(encode_chat(words, request(before), {}), len(target), before, target))
    runners = {"tokentree": contest.ours, "tokentree, all logits copied": partial(contest.ours, select=False)}
    runners |= {f"transformers, lookup {size}": partial(contest.theirs, lookup=size) for size in (10, 40, 120)}
    compare("Steered edits", runners | {"transformers": contest.theirs}, jobs)


def writing(contest: Contest, count: int) -> None:
    """Random weights write nothing that could be guessed, so this times single steps."""
    runners = {"tokentree": contest.ours, "transformers": contest.theirs}
    runners["tokentree, lookup off"] = partial(contest.ours, lookup=False)
    for title, sampling in ("greedy", {}), ("sampled with top_p", SAMPLED):
        jobs = [Job(list(range(start, start + 100)), 64, sampling=sampling) for start in range(999, 999 + count)]
        compare(f"64 tokens, {title}", runners, jobs)


def passes(contest: Contest) -> None:
    backend, lengths = contest.backend, iter(range(500, 5000))

    def milliseconds(size: int, length: int) -> float:
        trunk = Path().extend(range(100, 100 + length))
        backend.evaluate([], [trunk])
        paths = [trunk.extend([7] * count) for count in range(1, size + 1)]
        return 1000 * timed(lambda: backend.evaluate(paths))

    sizes = 1, 2, 4, 16, 64, 128
    kernels = {"tokentree": network._ATTENTION_KERNELS, "cuDNN attention": [SDPBackend.CUDNN_ATTENTION]}
    rows = []
    for name, allowed in kernels.items():
        with patch.object(network, "_ATTENTION_KERNELS", allowed):
            same = [statistics.median(milliseconds(size, 499) for _ in range(9)) for size in sizes]
            new = [statistics.median(milliseconds(size, next(lengths)) for _ in range(9)) for size in sizes]
        rows += [[f"{name}, the same length again", *same], [f"{name}, a new length", *new]]
    table("Milliseconds for a pass after about 500 tokens", ["tokens", *map(str, sizes)], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=36)
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    print(torch.cuda.get_device_name(), "torch", torch.__version__)
    contest = Contest(flags.layers, "cuda")
    passes(contest)
    edits(contest, flags.rounds + 1, flags.seed)
    writing(contest, flags.rounds + 1)


if __name__ == "__main__":
    main()
