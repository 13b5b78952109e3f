"""The drafts for all of an engine's requests. Nothing here imports vLLM."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

from cachetools import LRUCache

from ..drafting.budget import Budget
from ..drafting.copying.cursor import Cursor
from ..drafting.copying.history import History
from ..drafting.copying.odds import Odds
from ..drafting.copying.skimming import Chain, Skimmer
from ..drafting.copying.sources import Sources
from ..results import Source
from ..tokenizer.tokenizer import Tokenizer

logger = logging.getLogger("vllm.tokentree")

_HISTORIES = 8
_PLAIN_EVERY = 32
_MAX_STEP_DRAFTS = 1024  # Each drafted token takes a row of logits, which vLLM has set no memory aside for.
# Indexing holds Python's lock, which the engine needs too, so it is kept to what a request could use.
_LOOKUP_TOKENS = 1 << 15
_PREDICTION_BYTES_PER_TOKEN = 16
_LEAST_PREDICTION_BYTES = 1 << 16
_MOST_PREDICTION_BYTES = 1 << 20


class Texts(NamedTuple):
    """What a request drafts from."""

    prompt: Sequence[int]
    prediction: str
    lookup: bool
    max_tokens: int
    owner: object = None
    """Lookup draws on the earlier outputs of requests with the same owner."""


@dataclass
class _Request:
    indexing: Future[Skimmer] | None
    """Absent once it has become `skimmer` and `cursor`, and after a fault."""
    max_tokens: int
    skimmer: Skimmer | None = None
    cursor: Cursor | None = None
    followed: int = 0
    """How many output tokens the cursor is past."""
    sources: Sequence[Source] = ()
    """Of each token of the last draft."""


def _level(load: int) -> int:
    """Loads in steps of about 40%. Each has its own curve of costs, since a busy engine's is not a quiet one's."""
    return round(2 * math.log2(load))


class Drafts:
    """Used from one thread. Texts are indexed on another, while the engine reads the prompt."""

    def __init__(self, tokenizer: Tokenizer, longest: int, indexer: Executor | None = None) -> None:
        """`longest` is the most tokens that a draft may have."""
        self._tokenizer = tokenizer
        self._pieces = tokenizer.vocabulary.pieces
        self._longest = longest
        self._indexer = indexer or ThreadPoolExecutor(1, thread_name_prefix="tokentree-index")
        self._odds = Odds()
        self._histories: LRUCache[object, History] = LRUCache(_HISTORIES)
        self._budgets: dict[int, Budget] = defaultdict(Budget)
        self._until_plain: dict[int, int] = defaultdict(int)
        """At each level of load, the steps left until one goes without drafts, to time what they are up against."""
        self._requests: dict[str, _Request] = {}

    def __len__(self) -> int:
        return len(self._requests)

    def __contains__(self, name: str) -> bool:
        return name in self._requests

    def start(self, name: str, texts: Texts) -> None:
        indexing = None
        if texts.prediction or texts.lookup:
            history = self._histories.setdefault(texts.owner, History()) if texts.lookup else None
            indexing = self._indexer.submit(self._index, texts, history)
        self._requests[name] = _Request(indexing, texts.max_tokens)

    def forget(self, name: str) -> None:
        if (request := self._requests.pop(name, None)) and request.indexing:
            request.indexing.cancel()

    def observe(self, load: int, drafted: int, seconds: float) -> None:
        """A step that read no prompt took this long, for `load` requests with `drafted` guesses among them."""
        level, size = _level(load), 1 + round(drafted / load)
        self._budgets[level].observe(size, seconds / load)
        self._until_plain[level] = _PLAIN_EVERY if size == 1 else self._until_plain[level] - 1

    def costs(self, load: int) -> list[float]:
        """The cost of a step in which each of `load` requests drafts 0, 1, 2... tokens."""
        level = _level(load)
        if self._until_plain[level] <= 0:
            return [1.0]
        return self._budgets[level].lone_costs()[: 1 + min(self._longest, _MAX_STEP_DRAFTS // load)]

    def draft(self, name: str, output: Sequence[int], costs: Sequence[float]) -> list[int]:
        """The tokens to verify after `output`. A fault leaves the request without drafts from then on."""
        request = self._requests[name]
        try:
            tokens, request.sources = self._draft(request, output, costs)
        except Exception:
            logger.exception("tokentree: drafting failed, so request %s goes on without drafts", name)
            self._requests[name] = _Request(None, 0)
            return []
        return tokens

    def predicted(self, name: str, count: int) -> int:
        """How many of the first `count` tokens of the request's last draft came from its prediction."""
        request = self._requests.get(name)
        return request.sources[:count].count("prediction") if request else 0

    def _index(self, texts: Texts, history: History | None) -> Skimmer:
        size = max(_PREDICTION_BYTES_PER_TOKEN * texts.max_tokens, _LEAST_PREDICTION_BYTES)
        prediction = texts.prediction.encode(errors="ignore")[: min(size, _MOST_PREDICTION_BYTES)]
        # A model may have more ids than its tokenizer has, for images among others.
        prompt = [token for token in texts.prompt[-_LOOKUP_TOKENS:] if 0 <= token < len(self._pieces)]
        return Sources(self._tokenizer, prompt, prediction, texts.lookup, history).skimmer(self._odds)

    def _draft(self, request: _Request, output: Sequence[int], costs: Sequence[float]) -> Chain:
        if request.indexing and request.indexing.done():
            request.skimmer = request.indexing.result()
            request.cursor = request.skimmer.start()
            request.indexing = None
        if not request.skimmer or not request.cursor:
            return Chain([], [])
        request.cursor = request.skimmer.follow(request.cursor, output[request.followed :])
        request.followed = len(output)
        return request.skimmer.chain(request.cursor, costs, max(request.max_tokens - len(output) - 1, 0))
