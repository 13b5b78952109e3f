"""What vLLM and llama-server have in common: prompts as token ids, and some log-probabilities for each."""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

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


@dataclass
class Query:
    """What is wanted of the next token after a prompt, and what is known so far."""

    prompt: list[int]
    named: set[int] = field(default_factory=set)
    """Tokens whose probabilities are all wanted."""
    odds: Logprobs = field(default_factory=dict)
    large: list[Ids] = field(default_factory=list)
    """Sets of which the likeliest are wanted."""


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

    def __init__(self, client: Client, card: Json, tokenizer: Tokenizer | None) -> None:
        """`card` is the model's entry in `/models`, and `tokenizer` the caller's, if they gave one."""
        self.client = client
        self._model = {"model": card["id"]}
        tokenizer = tokenizer or self._served_tokenizer(card)
        self.tokenizer = replace(tokenizer, vocabulary=tokenizer.vocabulary.with_remainder())

    @staticmethod
    @abstractmethod
    def serves(card: Json) -> bool:
        """Whether the card from `/models` is the server's own, and not a gateway's copy."""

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
    def _served_tokenizer(self, card: Json) -> Tokenizer: ...

    @abstractmethod
    def _add_top(self, task: RemoteTask, queries: list[Query], count: int) -> None:
        """Add the server's list of the likeliest tokens to what is known."""

    @abstractmethod
    def _add_named(self, task: RemoteTask, queries: list[Query]) -> None: ...

    @abstractmethod
    def _add_among(self, task: RemoteTask, query: Query, tokens: Ids, count: int) -> None:
        """Add the likeliest of a large set."""

    def takes_all(self, bias: Mapping[int, float]) -> bool:
        """Whether one request can hold these biases. If not, steering has to enforce the bans among them."""
        return len(bias) <= (self.max_biases if self.takes_bias else 0)

    def writes_after(self, path: Path) -> bool:
        """Whether `write` and `draw` work on this prompt. `rows` always does."""
        return True

    def rows(self, task: RemoteTask, paths: Sequence[Path], count: int = 1) -> list[Logits]:
        """Partial rows with all of each small set in a path's focus, and the `count` likeliest of a large one."""
        queries = {path: Query(path.tokens()) for path in paths}
        for path, query in queries.items():
            if path.parent in queries:
                queries[path.parent].named.add(path.token)
            for tokens in path.focus() if path.focus else ():
                if len(tokens) > NAMED:
                    query.large.append(tokens)
                else:
                    query.named.update(tokens.tolist())
            path.focus = None
        self._add_top(task, [query for query in queries.values() if query.large or count > 1], count)
        for query in queries.values():
            query.named -= query.odds.keys()
        if lacking := [query for query in queries.values() if query.named]:
            self._add_named(task, lacking)
        for query in queries.values():
            for tokens in query.large:
                if np.isin(tokens, list(query.odds)).sum() < count:
                    self._add_among(task, query, tokens, count)
        return [self.row(queries[path].odds) for path in paths]

    def row(self, odds: Logprobs) -> Logits:
        row = np.full(len(self.tokenizer.vocabulary), -np.inf, np.float32)
        known = {token: max(value, LEAST) for token, value in odds.items() if 0 <= token < len(row) - 1}
        row[list(known)] = list(known.values())
        row[-1] = np.log(max(1 - np.exp(list(known.values())).sum(), 1e-7))
        return row
