"""What vLLM and llama-server have in common: prompts as token ids, and some log-probabilities for each."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from ...backends.protocol import Logits, Path
from ...constraints.formats import OutputFormat
from ...options import Options
from ...tokenizer.tokenizer import Tokenizer
from ...tokenizer.vocabulary import Ids
from ..client import Client, Json
from ..tasks import RemoteTask

Logprobs = dict[int, float]
"""Some tokens' log-probabilities."""
NAMED = 384
"""In a set up to this size, every token's probability is asked for."""
BAN = -100.0
"""The bias that stands for a ban, by OpenAI's convention."""
LEAST = -200.0  # Stands for a probability that a server rounds to zero.


class Written(NamedTuple):
    token: int
    odds: Logprobs
    finish: str | None
    """With a last token, "stop" or "length". It may also come alone, with the token -1."""


class TokenApi(ABC):
    """Speaks to one kind of server. It has the `Traits` of a back end."""

    name: str
    context: int
    penalises_prompt: bool
    """Whether its presence and frequency penalties count the prompt's tokens."""
    max_stops: int
    takes_bias = True
    """Whether it takes `logit_bias` and `min_p`."""
    max_biases: float = math.inf
    predicts = False
    """Whether a request can bring a prediction, and switch lookup."""
    max_batch_size = 1
    trees = partial = branches = True

    def __init__(self, client: Client, tokenizer: Tokenizer) -> None:
        self.client = client
        self.tokenizer = replace(tokenizer, vocabulary=tokenizer.vocabulary.with_remainder())

    @staticmethod
    @abstractmethod
    def serves(card: Json) -> bool:
        """Whether the card from `/models` is the server's own, and not a gateway's copy."""

    @classmethod
    @abstractmethod
    def open(cls, client: Client, card: Json, tokenizer: Tokenizer | None) -> Self:
        """Ask the server what it can do. `tokenizer` is the caller's, if they gave one."""

    @abstractmethod
    def write(
        self, task: RemoteTask, prompt: list[int], options: Options, more: Json, *, stream: bool
    ) -> Generator[Written]:
        """Let the server sample by `options`. The reader must watch for stop strings too."""

    @abstractmethod
    def draw(self, task: RemoteTask, prompt: list[int], options: Options, allowed: Ids) -> int:
        """Let the server sample one of `allowed`."""

    @abstractmethod
    def constraint(self, form: OutputFormat) -> Json | None:
        """The fields that make the server enforce `form`, if it can."""

    @abstractmethod
    def _top(self, task: RemoteTask, prompts: list[list[int]], count: int) -> list[Logprobs]: ...

    @abstractmethod
    def _named(
        self, task: RemoteTask, prompts: list[list[int]], tokens: list[set[int]], known: list[Logprobs]
    ) -> None:
        """Add the probabilities of each prompt's `tokens` to what is known."""

    @abstractmethod
    def _among(self, task: RemoteTask, prompt: list[int], tokens: Ids, count: int, known: Logprobs) -> None:
        """Add the likeliest of a large set to what is known."""

    def takes_all(self, bias: Mapping[int, float]) -> bool:
        """Whether one request can hold these biases. If not, steering has to enforce the bans among them."""
        return len(bias) <= (self.max_biases if self.takes_bias else 0)

    def writes_after(self, path: Path) -> bool:
        """Whether `write` and `draw` work on this prompt. `rows` always does."""
        return True

    def rows(self, task: RemoteTask, paths: Sequence[Path], count: int = 1) -> list[Logits]:
        """Partial rows with all of each small set in a path's focus, and the `count` likeliest of a large one."""
        named: dict[Path, set[int]] = defaultdict(set)
        large: dict[Path, list[Ids]] = defaultdict(list)
        for path in paths:
            named[path.parent].add(path.token)
            for tokens in path.focus() if path.focus else ():
                if len(tokens) > NAMED:
                    large[path].append(tokens)
                else:
                    named[path].update(tokens.tolist())
            path.focus = None
        prompts = [path.tokens() for path in paths]
        known: list[Logprobs] = [{} for _ in paths]
        open_ended = [at for at, path in enumerate(paths) if path in large or count > 1]
        for at, odds in zip(open_ended, self._top(task, [prompts[at] for at in open_ended], count), strict=True):
            known[at] = odds
        self._named(
            task, prompts, [named[path] - odds.keys() for path, odds in zip(paths, known, strict=True)], known
        )
        for path, prompt, odds in zip(paths, prompts, known, strict=True):
            for tokens in large.get(path, ()):
                if np.isin(tokens, list(odds)).sum() < count:
                    self._among(task, prompt, tokens, count, odds)
        return [self.row(odds) for odds in known]

    def row(self, odds: Logprobs) -> Logits:
        row = np.full(len(self.tokenizer.vocabulary), -np.inf, np.float32)
        known = {token: max(value, LEAST) for token, value in odds.items() if 0 <= token < len(row) - 1}
        row[list(known)] = list(known.values())
        row[-1] = np.log(max(1 - np.exp(list(known.values())).sum(), 1e-7))
        return row
