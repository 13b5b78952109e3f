"""A model with Granite's tokenizer and chat template, which writes whatever a script answers to its prompt."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from transformers import AutoTokenizer

from tokentree import Model
from tokentree.backends.caches.tree import TreeCache
from tokentree.backends.protocol import Logits, Slot
from tokentree.engine.engine import Engine
from tokentree.tokenizer.pretrained import read_tokenizer
from tokentree.tokenizer.tokenizer import Tokenizer
from tools.assets import GRANITE

Script = Callable[[list[int]], str]
"""From a prompt's tokens to the reply."""


def following(tokenizer: Tokenizer, reply: list[int], written: list[int]) -> list[int]:
    """The reply's next token, if what was written begins the reply. Forced text may be split into other tokens."""
    if reply[: len(written)] == written:
        return reply[len(written) :][:1]
    whole, begun = map(tokenizer.vocabulary.spell, (reply, written))
    return (tokenizer.encode(whole[len(begun) :].decode()) or reply[-1:])[:1] if whole.startswith(begun) else []


class ScriptedRuntime:
    batch, rows, sequences = 2048, 32, 64

    def __init__(self, script: Script, context: int) -> None:
        source = AutoTokenizer.from_pretrained(GRANITE)
        self.tokenizer = read_tokenizer(source, len(source))
        self.context = context
        self.capacity = self.room = 8 * context
        self._header = self.tokenizer.encode("<|start_of_role|>assistant<|end_of_role|>")
        self._reply = cache(lambda prompt: [*self.tokenizer.encode(script(list(prompt))), source.eos_token_id])
        self._closing = [source.eos_token_id, *self.tokenizer.encode('"'), *self.tokenizer.encode("}")]
        self._held: dict[int, list[int]] = {}

    def forward(self, slots: Sequence[Slot]) -> Logits:
        rows = []
        for slot in slots:
            for sequence in slot.sequences:
                self._held.setdefault(sequence, []).append(slot.token)
            if slot.wanted:
                rows.append(self._logits(self._held[slot.sequences[0]]))
        return np.array(rows, np.float32)

    def _logits(self, tokens: list[int]) -> Logits:
        row = np.zeros(len(self.tokenizer.vocabulary), np.float32)
        row[self._closing] = 30  # Where a grammar forbids the script's token, the output ends soon.
        size = len(self._header)
        start = next(at for at in range(len(tokens), 0, -1) if tokens[at - size : at] == self._header)
        row[following(self.tokenizer, self._reply(tuple(tokens[:start])), tokens[start:])] = 60
        return row

    def fork(self, source: int, target: int, length: int) -> None:
        self._held[target] = self._held[source][:length]

    def cut(self, sequence: int, length: int) -> None:
        del self._held[sequence][length:]

    def clear(self) -> None:
        self._held.clear()

    close = clear


def scripted_model(script: Script, context: int) -> Model:
    runtime = ScriptedRuntime(script, context)
    return Model(Engine(TreeCache(runtime), runtime.tokenizer))
