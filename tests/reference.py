"""A slow, obvious decoder for any mix of options. It checks every token against the whole output.

It shares no code with the product: all that it takes from a toy model is its pieces and its logits.
"""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np
import regex

from tests.toy import END, START


class State(NamedTuple):
    context: tuple
    owed: bytes = b""
    output: tuple = ()
    text: bytes = b""
    weight: float = 0.0
    finish: str | None = None


def covering_paths(toy, data):
    """Each path that is how its bytes are tokenised when a fitting token follows, and the bytes that it owes."""
    for offset in range(len(data) + 1):
        head, tail = data[:offset], data[offset:]
        fitting = [piece for piece in toy.pieces if not tail or (piece.startswith(tail) and piece != tail)]
        splits = [toy.split(head + piece) for piece in fitting]
        paths = {
            tuple(split[:n]) for split in splits for n in range(len(split) + 1) if toy.spell(split[:n]) == head
        }
        if fitting:
            yield from (((START, *path), tail) for path in paths or [toy.split(head)])


def path_logprob(toy, tokens):
    return sum(toy.logprobs(tokens[:at])[tokens[at]] for at in range(1, len(tokens)))


class Reference:
    def __init__(self, toy, options):
        self.toy, self.options, self.heal = toy, options, options.get("heal", "off")
        self.pattern = options.get("regex") and regex.compile(options["regex"].encode())

    def roots(self, prompt):
        if not isinstance(prompt, str):
            return [State(tuple(prompt))]
        toy, tokens = self.toy, (START, *self.toy.split(prompt.encode()))
        if self.heal == "exact":
            return [
                State(path, owed, weight=path_logprob(toy, path))
                for path, owed in covering_paths(toy, prompt.encode())
            ]
        back = {"off": 0, "last": 1, "rollback-3": min(3, len(tokens) - 1)}.get(self.heal)
        if back is None:
            tails = {size: toy.spell(tokens[-size:]) for size in range(1, len(tokens))}
            back = max(size for size, tail in tails.items() if any(piece.startswith(tail) for piece in toy.pieces))
        return [State(tokens[: len(tokens) - back], toy.spell(tokens[len(tokens) - back :]))]

    def matches(self, text, *, partial=False):
        return not self.pattern or bool(self.pattern.fullmatch(text, partial=partial))

    def children(self, state):
        toy, options = self.toy, self.options
        raw = toy.logits(list(state.context)).astype(np.float64)
        row, penalty = raw.copy(), options.get("repetition_penalty", 1)
        for token in range(len(row)):
            if token in state.context:
                row[token] *= penalty if row[token] < 0 else 1 / penalty
            row[token] -= options.get("presence_penalty", 0) * (token in state.output)
            row[token] -= options.get("frequency_penalty", 0) * state.output.count(token)
            row[token] += (options.get("logit_bias") or {}).get(token, 0)
        for processor in options.get("logits_processors", ()):
            row = processor(list(state.context[: len(state.context) - len(state.output)]), list(state.output), row)
        base, found = state.weight - np.logaddexp.reduce(raw), []
        for token, piece in enumerate(toy.pieces):
            if state.owed and piece and state.owed.startswith(piece):
                if self.heal in ("dynamic", "rollback-3") or (self.heal != "exact" and piece == state.owed):
                    found.append(State((*state.context, token), state.owed[len(piece) :], weight=base + raw[token]))
            elif piece.startswith(state.owed) and row[token] > -np.inf:
                found.append(self.child(state, token, piece[len(state.owed) :], base + row[token]))
        return sorted(filter(None, found), key=lambda child: -child.weight)

    def child(self, state, token, new, weight):
        options, text, output = self.options, state.text + new, (*state.output, token)
        if any(ban.encode() in text for ban in options.get("banned", ())):
            return None
        if any(output[-len(ban) :] == tuple(ban) for ban in options.get("banned_tokens", ())):
            return None
        if not self.matches(text, partial=token != END) or (self.pattern and token == START):
            return None
        stops = [
            at
            for at in range(len(text))
            for stop in options.get("stop", ())
            if text.startswith(stop.encode(), at) and self.matches(text[:at])
        ]
        full = not any(self.matches(text + bytes([byte]), partial=True) for byte in b"abc \n")
        finish = (
            "stop" if stops or full or token == END else "length" if len(output) == options["max_tokens"] else None
        )
        return State((*state.context, token), b"", output, text[: min(stops, default=None)], weight, finish)

    def greedy(self, prompt):
        """The last state, or nothing at a dead end."""
        children = sorted(
            (child for root in self.roots(prompt) for child in self.first(root)), key=lambda pair: -pair[1].weight
        )
        if children and self.heal == "exact":
            masses = Counter()
            for byte, child in children:
                masses[byte] += math.exp(child.weight)
            children = [pair for pair in children if pair[0] == masses.most_common(1)[0][0]]
        state = children[0][1] if children else None
        while state and not state.finish:
            state = next(iter(self.children(state)), None)
        return state

    def free_choices(self, prompt, tokens):
        """For each output token where the pattern left several next bytes open: that token, and the best one."""
        (state,) = self.roots(prompt)
        for token in tokens:
            children = self.children(state)
            open_bytes = sum(self.matches(state.text + bytes([byte]), partial=True) for byte in b"abc \n")
            if open_bytes > 1:
                yield token, children[0].output[-1]
            state = next(child for child in children if child.output[-1] == token)

    def first(self, root):
        return [(self.toy.pieces[child.context[-1]][len(root.owed) :][:1], child) for child in self.children(root)]

    def beams(self, prompt, width):
        """The likeliest result of a search that never stops early."""
        alive, finished = self.roots(prompt), []
        while alive:
            children = sorted(
                (child for state in alive for child in self.children(state)), key=lambda one: -one.weight
            )
            finished += [child for child in children[:width] if child.finish]
            alive = [child for child in children if not child.finish][:width]
        return max(finished, key=lambda one: one.weight, default=None)


def reference(toy, prompt, **options):
    """The greedy text, tokens and finish reason after a prompt of token ids."""
    state = Reference(toy, options).greedy(prompt) if options["max_tokens"] else State((), finish="length")
    return state.text.decode(errors="replace"), list(state.output), state.finish
