"""The task for one `choose` call."""

import heapq
import math
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import count, islice
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache, cached

from ...backends.protocol import Path, logit_rows
from ...backends.rows import in_memory
from ...chat.messages import Turn
from ...chat.prompts import check_size, encode_prompt, too_long
from ...drafting.experience import Experience
from ...errors import ConstraintError
from ...options import ChoiceOptions, Options, Prompt, labels
from ...results import Choice, Stats
from ..decoding.healing import covering_paths
from ..decoding.model_spec import ModelSpec
from ..decoding.replies import check_reply_follows
from ..scheduling.steps import Steps
from ..scheduling.tasks import Task
from .thinking import Write, think, thinking_plan
from .trie import Floats, Tally, Trie, TrieNode

ChoiceMaker = Callable[[Prompt, ChoiceOptions], Task[Choice]]
Visit = tuple[TrieNode, Path]
_ROUND = 24  # Nodes in one pass of a pruned search.
_TRIE_BYTES = 64 << 20


def _score(tally: Tally, visits: Iterator[Visit], rows: int) -> Steps[None]:
    while batch := list(islice(visits, rows)):
        for node, path in batch:
            path.focus = partial(tally.focus, node)
        for (node, _), row in zip(batch, (yield [path for _, path in batch]), strict=True):
            tally.add(node, in_memory(row))


def _below(trie: Trie, visit: Visit) -> list[Visit]:
    return [(child, Path(visit[1], token)) for token, child in trie.children(visit[0]).items()]


def _depth_first(trie: Trie, root: Visit, limit: float = math.inf) -> Iterator[Visit]:
    """The nodes that spell at most `limit` bytes. In this order, each pass builds on the one before."""
    stack = [root]
    while stack:
        yield (visit := stack.pop())
        stack += [below for below in reversed(_below(trie, visit)) if below[0].spelled <= limit]


def _best_first(tally: Tally, root: Visit, rows: int, share: float) -> Steps[None]:
    """Score the likeliest nodes until no option's upper bound reaches `share` of the leader's lower bound."""
    trie = tally.trie
    size, order = len(trie.window), count()
    visits = list(_depth_first(trie, root, size))
    frontier: list[tuple[float, int, Visit]] = []
    while visits:
        yield from _score(tally, iter(visits), rows)
        for node, path in (below for visit in visits for below in _below(trie, visit)):
            if node.spelled > size:
                heapq.heappush(frontier, (-tally.reach[node], next(order), (node, path)))
        undecided, visits = tally.undecided(share), []
        while frontier and len(visits) < _ROUND:
            if visits and -frontier[0][0] < tally.reach[visits[0][0]] - 3:  # It may yet be pruned.
                break
            visit = heapq.heappop(frontier)[2]
            if undecided[trie.through(visit[0])].any():
                visits.append(visit)


class _Opened(NamedTuple):
    """The tokens that stay as they are, the trie that hangs from them, and the healing mode."""

    tokens: list[int]
    trie: Trie
    heal: str


class Chooser:
    """One set of options, for any number of prompts."""

    def __init__(self, spec: ModelSpec, experience: Experience, options: Any) -> None:
        self._experience = experience
        self._spec = spec
        self._rows = logit_rows(len(spec.tokenizer.vocabulary))
        self._members = labels(options, "options")
        check_size(spec.tokenizer, max(map(len, self._members)), spec.context)
        tokenizer, texts = spec.tokenizer, list(self._members)
        tries: LRUCache[object, Trie] = LRUCache(_TRIE_BYTES, _weight)
        self._trie = cached(tries, lock=Lock())(lambda *ending: Trie(tokenizer, texts, *ending))
        self._blanks: dict[tuple[Any, ...], Floats] = {}

    def task(self, prompt: Prompt, settings: ChoiceOptions, write: Write | None = None) -> Task[Choice]:
        """`write` has a server write any reasoning, in place of the decode loop."""
        opened = self._open(prompt, settings)
        thinking = thinking_plan(self._spec, prompt, settings, opened.trie.depth) if settings.thinks else None
        blank = None
        if settings.calibrate is not False:
            blank = self._open(_emptied(prompt) if settings.calibrate is True else settings.calibrate, settings)
            if self._lists_options(blank):
                warnings.warn(
                    "calibrate is left out, since it does harm where the prompt lists the options", stacklevel=2
                )
                blank = None
        growth = min(sum(opened.trie.lengths), self._rows)
        batch_size = max(1, growth // 8)
        tokens = thinking.tokens if thinking else opened.tokens
        growth += thinking.most_tokens if thinking else 0
        task: Task[Choice] = Task(tokens, growth, deterministic=settings.deterministic and not self._spec.invariant)
        progress = task.progress
        progress.batch_size = 1 if thinking else batch_size

        def run(opened: _Opened) -> Steps[Choice]:
            reasoning = ""
            if thinking:
                thought = yield from think(thinking, self._experience, progress, write)
                reasoning, open_ended = thought.reasoning, bool(thinking.reply and thinking.reply.begun)
                opened = self._hang(tokens + thought.tokens, open_ended, settings)
                progress.batch_size = batch_size
            found = yield from self._tally(opened, settings)
            scores = _scores(found, settings)
            if blank:
                scores = scores - (yield from self._bias(blank, settings))[[0, 2, 1]]
            return replace(self._choice(found, scores, progress.stats, opened.heal), reasoning=reasoning)

        task.steps = run(opened)
        return task

    def _lists_options(self, blank: _Opened) -> bool:
        """If so, the blank's odds follow the options' order there, which a real input overrides."""
        text = (self._spec.tokenizer.vocabulary.spell(blank.tokens) + blank.trie.window).decode(errors="replace")
        return all(
            re.search(rf"(?<!\w){re.escape(option)}(?!\w)", text, re.ASCII | re.I) for option in self._members
        )

    def _tally(self, opened: _Opened, settings: ChoiceOptions) -> Steps[Tally]:
        found = Tally(self._spec, opened.trie)
        root = opened.trie.root, Path.empty(settings.cache_salt).extend(opened.tokens)
        if settings.prune:
            yield from _best_first(found, root, self._rows, float(settings.prune))
        else:
            yield from _score(found, _depth_first(opened.trie, root), self._rows)
        return found

    def _bias(self, blank: _Opened, settings: ChoiceOptions) -> Steps[Floats]:
        """The scores for the blank prompt. The last ones are kept for the next call."""
        key = tuple(blank.tokens), blank.trie.window, settings.normalize, settings.ignore_case
        bias = None if settings.deterministic else self._blanks.get(key)
        if bias is None:
            bias = np.maximum(_scores((yield from self._tally(blank, settings)), settings), -1e4)
            self._blanks = {key: bias}
        return bias

    def _open(self, prompt: Prompt, settings: ChoiceOptions) -> _Opened:
        """For a direct answer to `prompt`, with any reasoning closed."""
        tokenizer, turn = self._spec.tokenizer, Turn(think=False, answer=True)
        encoded = encode_prompt(tokenizer, prompt, self._spec.context, settings.template_args, None, turn)
        if settings.think is False:
            check_reply_follows(tokenizer, Options(think=False), encoded)
        return self._hang(encoded.tokens, encoded.open_ended, settings)

    def _hang(self, tokens: list[int], open_ended: bool, settings: ChoiceOptions) -> _Opened:
        tokenizer, context = self._spec.tokenizer, self._spec.context
        vocabulary = tokenizer.vocabulary
        heals = open_ended and settings.heal != "off" and bool(vocabulary.pieces[tokens[-1]])
        kept, branches = covering_paths(tokenizer, tokens) if heals else (len(tokens), [])
        space = (
            not vocabulary.spell(tokens[-4:]).decode(errors="replace")[-1:].isspace()
            or not vocabulary.pieces[tokens[-1]]
        )
        covers = tuple(path for path, _ in branches)
        trie = self._trie(vocabulary.spell(tokens[kept:]), covers, space, settings.ignore_case)
        head = tokens[:kept] or [tokenizer.start]
        if len(head) + trie.depth > context:
            raise too_long(len(head) + trie.depth, context)
        return _Opened(head, trie, "exact" if heals else "off")

    def _choice(self, tally: Tally, bounded: Floats, stats: Stats, heal: str) -> Choice:
        scores = bounded[0]
        # A pruned search reports the options of which it finished a spelling.
        reached = tally.by_option(np.where(tally.pending == -np.inf, 0.0, -np.inf)) > -np.inf
        if scores[reached].max() == -np.inf:
            raise ConstraintError("the model gives every option a probability of zero; check the prompt")
        shares = np.exp(scores - np.logaddexp.reduce(scores[reached]))
        members = list(self._members.values())
        ranked = [at for at in np.argsort(-scores, kind="stable").tolist() if reached[at]]
        earned = np.exp(tally.by_option(tally.credit) - tally.prompt)
        left = sum(math.exp(reach - tally.prompt) for reach in tally.reach.values()) + float(earned[~reached].sum())
        unscored = left + float(np.exp(tally.doubt - tally.prompt).sum())
        taken = float(earned[reached].sum())
        error = _error(bounded[:, reached]) + (left / (left + taken) if left else 0.0)
        return Choice(
            members[ranked[0]],
            {members[at]: float(shares[at]) for at in ranked},
            stats,
            mass=min(taken, 1.0),
            unscored=min(unscored, 1.0),
            heal=heal,
            error_bound=min(error, 1.0),
        )


def _weight(trie: Trie) -> int:
    """The cache holds up to 16 tries, and always the latest."""
    return min(max(trie.nbytes, _TRIE_BYTES // 16), _TRIE_BYTES)


def _scores(tally: Tally, settings: ChoiceOptions) -> Floats:
    """Three rows: each option's score, the least that it can be, and the most."""
    rows = tally.credit, tally.least, np.logaddexp(tally.least, tally.doubt)
    scores = np.stack([tally.by_option(row - tally.prompt) for row in rows])
    if settings.normalize:
        lengths = np.ones(scores.shape[1])
        for number in np.argsort(tally.credit):  # The likeliest spelling comes last, and sets its option's length.
            lengths[tally.trie.owners[number]] = tally.trie.lengths[number]
        scores /= lengths
    return scores


def _error(bounded: Floats) -> float:
    """How far a share can move: its own score at one bound, and all the others at the opposite one."""
    if np.array_equal(bounded[1], bounded[2]):
        return 0.0
    middle, least, most = np.exp(bounded - bounded[2].max()) + 1e-300
    shares = middle / middle.sum()
    highest, lowest = most / (most + (least.sum() - least)), least / (least + (most.sum() - most))
    return float(np.maximum(highest - shares, shares - lowest).max())


def _emptied(prompt: Any) -> Prompt:
    """The prompt without its input: the last user message's content, or else all of it."""
    if isinstance(prompt, str) or not len(prompt) or not isinstance(prompt[0], Mapping):
        return ""
    last = max((at for at, message in enumerate(prompt) if message["role"] == "user"), default=-1)
    return [{**message, "content": ""} if at == last else message for at, message in enumerate(prompt)]
