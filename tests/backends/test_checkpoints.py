"""What a model with recurrent state reads again. The measure is a perfect cache: the longest prefix seen before."""

import os
import random

import numpy as np
import pytest

import tokentree
from tests.chat.templates import FOLDER
from tests.tiny import plain_logits, tiny_gguf
from tests.toy import Toy
from tokentree.engine.decoding.plan import prompt_tokens

SLACK = 12


class Reader:
    """Sends requests, and counts the tokens read beyond those that no earlier request had."""

    def __init__(self, model):
        self.model, self.earlier = model, [[]]

    def ask(self, prompt, **options):
        chat = isinstance(prompt[0], dict)
        tokens = prompt_tokens(self.model.tokenizer, prompt, think=False) if chat else prompt
        result = self.model.generate(tokens, **{"max_tokens": 12, "lookup": False, **options})
        known = max(len(os.path.commonprefix([tokens, one])) for one in self.earlier)  # noqa: RUF071
        self.earlier.append(tokens + result.tokens)
        return result, known - result.stats.cached_tokens


def toy(**limits):
    return Toy(recurrent=True, **{"context": 2048, "sequences": 10, "room": 64, "shelf": True, **limits})


def words(draw, count):
    return draw.choices(range(3, 8), k=count)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("rewritten", [False, True], ids=["appended", "last tokens rewritten"])
def test_conversations_in_turn_read_only_their_new_tokens(seed, rewritten):
    draw, reader = random.Random(seed), Reader(toy())
    chats = [words(draw, draw.randint(50, 200)) for _ in range(4)]
    for turn in range(5):
        for chat in draw.sample(chats, len(chats)):
            result, again = reader.ask(chat)
            assert again <= 2 * SLACK or not turn
            if rewritten:  # As by a template that drops the markers of an earlier reply's reasoning
                del chat[-4:]
            chat += result.tokens + words(draw, draw.choice([3, 12, 70]))


@pytest.mark.parametrize("length", range(120, 150))
def test_a_prompt_read_in_stretches_can_still_change_its_last_tokens(length):
    reader, prompt = Reader(toy()), words(random.Random(0), length)
    reader.ask(prompt)
    reader.ask([8] * 100)
    assert reader.ask([*prompt[:-4], 8, 8])[1] <= SLACK


@pytest.mark.parametrize("shelf", [False, True])
@pytest.mark.parametrize("length", [40, 60, 100, 125])
def test_an_instruction_is_kept_once_two_prompts_have_shared_it(shelf, length):
    draw, reader = random.Random(0), Reader(toy(shelf=shelf))
    instruction = words(draw, length)
    again = [reader.ask([*instruction, 3 + row % 5, *words(draw, 30)])[1] for row in range(20)]
    assert max(again[2:]) <= SLACK


def test_a_miss_in_a_draft_costs_the_next_turn_no_more_than_that_draft():
    model, prompt = toy(), words(random.Random(0), 100)
    options = {
        "max_tokens": 60,
        "temperature": 1,
        "seed": 1,
        "logit_bias": dict.fromkeys(model.words.vocabulary.ends, -100),
    }
    text = model.generate(prompt, lookup=False, **options).text
    reader = Reader(toy())
    result, _ = reader.ask(prompt, prediction=text[:-4] + "b" * 20, **options)
    assert result.stats.drafted_tokens > result.stats.accepted_tokens > 20
    last_pass = len(reader.model.runtime.passes[-1])
    assert reader.ask(prompt + result.tokens + [3] * 10)[1] <= last_pass


def test_salts_keep_the_shelf_apart():
    model, prompt = toy(), words(random.Random(0), 100)
    cached = [model.generate(prompt, max_tokens=1, cache_salt=salt).stats.cached_tokens for salt in "aba"]
    assert cached == [0, 0, 100 - SLACK]


def test_a_state_that_cannot_be_restored_is_read_again():
    model, prompt = toy(), words(random.Random(0), 100)
    expected = model.generate(prompt, max_tokens=5).tokens
    model.generate([8] * 100, max_tokens=1)
    model.runtime.restore = lambda *_: False
    assert model.generate(prompt, max_tokens=5).tokens == expected


@pytest.mark.parametrize(
    ("kind", "template"),
    [("qwen3_5_text", "Qwen3.5-4B"), ("lfm2", "LFM2-8B-A1B"), ("granitemoehybrid", "ibm-granite-granite-4.0")],
)
def test_two_chats_on_llama_cpp_read_only_their_new_tokens_and_follow_transformers(kind, template):
    network, file = tiny_gguf(kind)
    model = tokentree.load(file, threads=1)
    model.tokenizer.template = (FOLDER / f"{template}.jinja").read_text()
    model._engine.backend.runtime.room = 64
    reader = Reader(model)
    chats = [[{"role": "user", "content": f"{topic} " * 40}] for topic in ("rain", "snow")]
    for turn in range(3):
        for chat in chats:
            result, again = reader.ask(chat, max_tokens=4, logprobs=0)
            assert again <= SLACK or not turn
            row = plain_logits(network, reader.earlier[-1][:-1])
            expected = row[result.tokens[-1]] - np.logaddexp.reduce(row)
            assert result.logprobs[-1].logprob == pytest.approx(expected, abs=2e-3)
            chat += [{"role": "assistant", "content": result.text}, {"role": "user", "content": "Go on."}]
