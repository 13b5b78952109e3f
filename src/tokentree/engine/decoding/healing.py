"""Token healing: where decoding starts when the prompt may end inside a token."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...backends.protocol import Path
from ...backends.rows import Row, in_memory
from ...tokenizer.tokenizer import Tokenizer
from ...tokenizer.vocabulary import Vocabulary
from ..search.protocol import log_sum_exp, mass
from .hypothesis import Hypothesis

Branch = tuple[tuple[int, ...], bytes]
"""Tokens to put after the part of the prompt that stays, and the prompt's bytes that are then still owed."""

_MARGIN = 4  # Tokens retokenised before the earliest offset, since a merge can reach back.


def roll_back(vocabulary: Vocabulary, tokens: Sequence[int], mode: str) -> tuple[int, bytes]:
    """For a mask mode: how many tokens stay, and the bytes that the next must spell. Needs no model."""
    count = int(mode.removeprefix("rollback-")) if mode.startswith("rollback-") else 1 if mode == "last" else None
    kept = len(tokens)
    for at in range(len(tokens) - 1, _floor(vocabulary, tokens, count or vocabulary.longest) - 1, -1):
        if count or len(vocabulary.starting_with(vocabulary.spell(tokens[at:]))):
            kept = at
    return kept, vocabulary.spell(tokens[kept:])


def covering_paths(tokenizer: Tokenizer, tokens: Sequence[int]) -> tuple[int, list[Branch]]:
    """For exact healing: how many tokens stay, and each path whose next token could hold the first new byte."""
    vocabulary = tokenizer.vocabulary
    floor = _floor(vocabulary, tokens, vocabulary.longest + _MARGIN)
    text = vocabulary.spell(tokens[floor:])
    tails = [text[len(text) - size :] for size in range(min(len(text), vocabulary.longest - 1) + 1)]
    tails = [tail for tail in tails if len(vocabulary.starting_with(tail, longer=True))]
    start, size = len(tokens), 0
    while size < len(tails[-1]):
        start -= 1
        size += len(vocabulary.pieces[tokens[start]])
    start = max(floor, start - _MARGIN)
    window = vocabulary.spell(tokens[start:])
    branches = {tuple(tokens[start:]): b""}
    for tail in tails:
        head = window[: len(window) - len(tail)]
        paths = [_path_to(tokenizer, head, probes) for probes in vocabulary.spanning(tail)]
        if all(path is None for path in paths):
            paths = [_path_to(tokenizer, head, [b""])]
        branches.update((path, tail) for path in paths if path is not None)
    shared = min(map(len, branches))
    while len({path[:shared] for path in branches}) > 1:
        shared -= 1
    return start + shared, [(path[shared:], tail) for path, tail in branches.items()]


def _floor(vocabulary: Vocabulary, tokens: Sequence[int], reach: int) -> int:
    """Where the last run of ordinary tokens starts, looking back no more than `reach`."""
    floor = len(tokens)
    while floor > max(len(tokens) - reach, 0) and vocabulary.pieces[tokens[floor - 1]]:
        floor -= 1
    return floor


def _path_to(tokenizer: Tokenizer, head: bytes, probes: list[bytes]) -> tuple[int, ...] | None:
    """The tokens of `head` when followed by the first probe that leaves a token boundary between them."""
    for probe in probes:
        path, size = [], 0
        for token in tokenizer.continuation(head + probe, lossy=True):
            if size >= len(head):
                break
            path.append(token)
            size += len(tokenizer.vocabulary.pieces[token])
        if tokenizer.vocabulary.spell(path) == head:
            return tuple(path)
    return None


@dataclass
class Opening:
    """The paths that decoding starts from, each with the bytes that it owes."""

    vocabulary: Vocabulary
    mode: str
    roots: list[tuple[Path, bytes]]
    forks: list[Path]
    """The paths from the roots' common ancestor down to them, whose logits give the roots' probabilities."""
    unseen: float = 0.0
    """The most that tokens missing from partial rows could add to the prompt's probability, as a share of it."""

    @classmethod
    def of(cls, tokenizer: Tokenizer, tokens: list[int], mode: str, cache_salt: str = "") -> "Opening":
        vocabulary = tokenizer.vocabulary
        # In an infill prompt the cursor is where the prefix ends, and the suffix comes between.
        cursor = tokenizer.infill.cursor(tokens) if tokenizer.infill else len(tokens)
        head, bridge = tokens[:cursor], tokens[cursor:]
        branches: list[Branch] = [((), b"")]
        if mode == "off" or not head or not vocabulary.pieces[head[-1]]:
            kept, mode = cursor, "off"
        elif mode == "exact":
            kept, branches = covering_paths(tokenizer, head)
        else:
            kept, owed = roll_back(vocabulary, head, mode)
            branches = [((), owed)]
        trunk = Path.empty(cache_salt).extend([*head[:kept], *bridge] or [tokenizer.start])
        return cls(vocabulary, mode, *_grow(trunk, branches))

    def weigh(self, roots: list[Hypothesis], rows: Mapping[Path, Row]) -> list[Hypothesis]:
        """Give each root log p(path) - log p(prompt), so that the covering tokens' chances sum to 1."""
        if len(roots) == 1:
            return roots
        logits = {path: in_memory(rows[path]) for path in self.forks}
        normalisers = {path: log_sum_exp(logits[path]) for path in self.forks}
        logprobs = {self.forks[0]: 0.0}
        for path in self.forks[1:]:
            step = float(logits[path.parent][path.token]) - normalisers[path.parent]
            logprobs[path] = logprobs[path.parent] + step
        masses = [logprobs[root.path] for root in roots]
        doubts = [-np.inf]
        for at, root in enumerate(roots):
            if root.owed:
                fitting = self.vocabulary.starting_with(root.owed, longer=True)
                share = mass(logits[root.path], fitting, self.vocabulary.remainder)
                doubts.append(masses[at] + share.doubt)
                masses[at] += share.estimate - normalisers[root.path]
        total = float(np.logaddexp.reduce(masses))
        self.unseen = min(float(np.exp(np.logaddexp.reduce(doubts) - total)), 1.0)
        for root in roots:
            root.logprob = root.weight = logprobs[root.path] - total
        return roots


def _grow(trunk: Path, branches: list[Branch]) -> tuple[list[tuple[Path, bytes]], list[Path]]:
    nodes: dict[tuple[int, ...], Path] = {(): trunk}
    for tokens, _ in sorted(branches):
        for size in range(1, len(tokens) + 1):
            if tokens[:size] not in nodes:
                nodes[tokens[:size]] = Path(nodes[tokens[: size - 1]], tokens[size - 1])
    return [(nodes[tokens], owed) for tokens, owed in branches], list(nodes.values())
