"""A model small enough to enumerate."""

import re
import zlib

import numpy as np

from tokentree import Model
from tokentree.backends.caches.checkpoints import Checkpoints
from tokentree.backends.caches.shelf import Shelf
from tokentree.backends.caches.tree import TreeCache
from tokentree.engine.engine import Engine
from tokentree.tokenizer.tokenizer import Tokenizer
from tokentree.tokenizer.vocabulary import Vocabulary

TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role[0] }}\n{{ m.content | trim }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>a\n{% endif %}"
)
SMALL = [b"a", b"b", b"c", b" ", b"\n", b"ab", b"bc", b"abc", b" a", b" ab", b"  ", b"aa", b"\xc3", b"\xa9"]
WORDS = [b"STOP", b" STOP", b"DE", b"FG", b"HIJ", b" ...", b" ,", b"\n   ", b"\n       ", b"def", b" return"]
BYTES = [bytes([byte]) for byte in range(1, 256)] + [piece for piece in SMALL if len(piece) > 1] + WORDS
PRETOKEN = re.compile(rb" ?[A-Za-z\x80-\xff]+| ?[^\sA-Za-z\x80-\xff]+|\s+(?!\S)|\s+")
START, END = 0, 1


def split(ids, data):
    """Longest-match inside GPT-2 style pre-tokens. Like real tokenizers, it drops bytes that it lacks."""
    tokens = []
    for word in PRETOKEN.findall(data):
        while word:
            size = next((size for size in range(min(len(word), 8), 0, -1) if word[:size] in ids), 0)
            tokens += [ids[word[:size]]] if size else []
            word = word[size or 1 :]
    return tokens


def tokenizer(pieces=SMALL, *, ends=(END,), prefix=(START,), padding=0):
    specials = {"<s>": START, "</s>": END}
    vocabulary = Vocabulary([b"", b"", *pieces, *[b""] * padding], specials, ends)
    ids = {piece: token for token, piece in enumerate(pieces, 2)}

    def native(text, special):
        tokens = []
        for part in re.split("(</?s>)", text) if special else [text]:
            tokens += [specials[part]] if special and part in specials else split(ids, part.encode())
        return tokens

    return Tokenizer(vocabulary, native, prefix=prefix, template=TEMPLATE)


def random_logits(width, seed=0, *, end=-2.0, memory=1000):
    """Arbitrary logits that depend on the last `memory` tokens."""

    def logits(tokens):
        key = zlib.crc32(np.array(tokens[-memory:], np.int32).tobytes())
        row = 2 * np.random.default_rng([seed, key]).standard_normal(width, np.float32)
        row[START] -= 8
        row[END] += end
        return row

    return logits


class ToyRuntime:
    """Computes logits from what its sequences really hold, so that any book-keeping slip changes them."""

    def __init__(self, logits, *, context=512, batch=64, sequences=16, rows=32, room=None, recurrent=False):
        self.recurrent = recurrent or sequences == 1
        self.logits = logits
        self.context, self.batch, self.sequences, self.rows = context, batch, sequences, rows
        self.capacity = context
        self.room = room or context
        self.held = {}
        self.passes = []
        self.seen = []

    def forward(self, slots):
        assert 0 < len(slots) <= self.batch
        rows = []
        for slot in slots:
            cell = object()
            assert all(0 <= sequence < self.sequences for sequence in slot.sequences)
            first, *others = (self.held.setdefault(sequence, []) for sequence in slot.sequences)
            assert len(first) == slot.position < self.context
            assert all(other == first for other in others)
            for held in first, *others:
                held.append((cell, slot.token))
            if slot.wanted:
                self.seen.append([token for _, token in first])
                rows.append(self.logits(self.seen[-1]))
        assert len(rows) <= self.rows
        assert sum(map(len, self.held.values())) <= self.capacity or self.cells() <= self.capacity
        self.passes.append([slot.token for slot in slots])
        return np.array(rows, np.float32)

    def cells(self):
        return len({cell for cells in self.held.values() for cell in cells})

    def fork(self, source, target, length):
        assert not self.held.get(target)
        assert len(self.held[source]) == length if self.recurrent else len(self.held[source]) >= length
        self.held[target] = self.held[source][:length]

    def cut(self, sequence, length):
        assert not (self.recurrent and length)
        self.held[sequence] = self.held[sequence][:length]

    def measure(self, sequence):
        return 8 * len(self.held[sequence])

    def save(self, sequence):
        return np.array([token for _, token in self.held[sequence]], np.int64).view(np.uint8)

    def restore(self, sequence, state):
        assert not self.held.get(sequence)
        self.held[sequence] = [(object(), token) for token in state.view(np.int64).tolist()]
        assert self.cells() <= self.capacity
        return True

    def clear(self):
        self.held = {}

    def close(self):
        self.clear()


class Clockless:
    """Reports made-up times, so that no test depends on the clock. By default long drafts are free."""

    cost = staticmethod(lambda tokens: 1.0)

    def evaluate(self, *arguments):
        evaluation = super().evaluate(*arguments)
        if evaluation.timing:
            evaluation.timing = evaluation.timing[0], self.cost(evaluation.timing[0])
        return evaluation


class ClocklessTree(Clockless, TreeCache):
    pass


class ClocklessCheckpoints(Clockless, Checkpoints):
    pass


class Toy(Model):
    def __init__(self, logits=None, words=None, seed=0, shelf=False, **limits):
        self.words = words or tokenizer()
        self.pieces = self.words.vocabulary.pieces
        self.logits = logits or random_logits(len(self.pieces), seed)
        self.runtime = ToyRuntime(self.logits, **limits)
        if self.runtime.recurrent:
            backend = ClocklessCheckpoints(self.runtime, 1 << 20 if shelf else 0)
        else:
            backend = ClocklessTree(self.runtime, Shelf(self.runtime, 1 << 20) if shelf else None)
        super().__init__(Engine(backend, self.words))
        for size in [1, 2, 4, 8, 16, 32, 128] * 4:
            self._engine.experience.budget.observe(size, 1.0)

    def spell(self, tokens):
        return b"".join(self.pieces[token] for token in tokens)

    def split(self, data):
        return split({piece: token for token, piece in enumerate(self.pieces) if piece}, data)

    def logprobs(self, tokens):
        row = self.logits(list(tokens)).astype(np.float64)
        return row - np.logaddexp.reduce(row)


def reciter(text, *, after="Q", words=None, **limits):
    """A model that writes `text` (or these tokens) after the last `after`, and then ends."""
    words = words or tokenizer(BYTES)
    script = text if isinstance(text, list) else words.encode(text)
    cue = words.encode(after)

    def logits(tokens):
        starts = [at + len(cue) for at in range(len(tokens)) if tokens[at : at + len(cue)] == cue]
        done = len(tokens) - starts[-1] if starts else 0
        row = np.zeros(len(words.vocabulary), np.float32)
        if starts:
            row[script[done] if done < len(script) else min(words.vocabulary.ends)] = 30
        else:  # Healing may cut into the cue. Only its own last token is likely then.
            row[cue[-1]] = 30
        return row

    return Toy(logits, words, **{"context": 4096, **limits})
