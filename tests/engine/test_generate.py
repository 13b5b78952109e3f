import math
import random
from collections import Counter

import numpy as np
import pytest

import tokentree
from tests.reference import reference
from tests.toy import BYTES, END, START, Toy, random_logits, reciter, tokenizer


def no_third_repeat(prompt, output, logits):
    if len(output) > 1 and output[-1] == output[-2]:
        logits[output[-1]] = np.finfo(logits.dtype).min
    return logits


def random_options(draw):
    choices = {
        "stop": draw.sample(["cab", "b a", "\n\n", "aaa", "é"], 2),
        "banned": draw.sample(["bca", "  a", "ab", "cc", "é"], 2),
        "banned_tokens": [[draw.randrange(2, 16)], [draw.randrange(2, 16), draw.randrange(2, 16)]],
        "logit_bias": {draw.randrange(2, 16): -math.inf, draw.randrange(16): 1.5},
        "presence_penalty": 0.7,
        "frequency_penalty": 0.2,
        "repetition_penalty": 1.3,
        "logits_processors": [no_third_repeat],
    }
    return {
        "max_tokens": draw.randint(1, 40),
        **{key: value for key, value in choices.items() if draw.random() < 0.3},
    }


def garble(draw, text):
    cut = draw.randrange(len(text) + 1)
    return text[:cut] + draw.choice(["", "ab", " c"]) + text[cut + draw.randrange(4) :]


@pytest.mark.parametrize("seed", range(150))
def test_any_mix_of_options_equals_the_reference(seed):
    draw = random.Random(seed)
    toy = Toy(
        random_logits(16, seed, memory=draw.choice([2, 1000])),
        batch=draw.choice([5, 64]),
        sequences=draw.choice([2, 16]),
    )
    prompt, options = (
        [START, *(draw.randrange(2, 16) for _ in range(draw.randrange(20)))],
        random_options(draw),
    )
    expected = reference(toy, prompt, **options)
    stream = toy.stream(prompt, prediction=garble(draw, expected[0]), lookup=draw.random() < 0.7, **options)
    assert "".join(chunk.text for chunk in stream) == expected[0]
    assert (stream.result.text, stream.result.tokens, stream.result.finish_reason) == expected
    for path in toy.runtime.seen:  # Nothing forbidden was even drafted.
        output = path[len(prompt) :]
        assert not any(text.encode() in toy.spell(output) for text in options.get("banned", ()))
        assert not any(output[-len(ids) :] == ids for ids in options.get("banned_tokens", ()))
        assert all(options.get("logit_bias", {}).get(token, 0) > -math.inf for token in output)
        assert len(output) < 3 or len(set(output[-3:])) > 1 or "logits_processors" not in options


@pytest.mark.parametrize("seed", range(30))
def test_seeded_samples_ignore_drafts_batching_and_n(seed):
    draw = random.Random(seed)
    toy = Toy(random_logits(16, seed, memory=2))
    options = random_options(draw) | {"temperature": 0.8, "top_p": 0.95, "seed": seed - 5, "logprobs": 2}
    plain = toy.generate("ab a", n=3, lookup=False, **options).alternatives
    drafted = toy.generate("ab a", n=3, prediction=plain[1].text, **options).alternatives
    assert [(one.tokens, one.logprobs) for one in drafted] == [(one.tokens, one.logprobs) for one in plain]
    assert list(toy.generate_many(["c", "ab a"], **options))[1].tokens == plain[0].tokens


@pytest.mark.parametrize("options", [{}, {"top_k": 3}, {"top_p": 0.7}, {"min_p": 0.2}, {"top_k": 5, "top_p": 0.8}])
def test_sampling_follows_transformers_distribution(options):
    import torch
    from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

    toy = Toy()
    scores = torch.tensor(toy.logits([START, 2]))[None] / 1.5
    for name, warper in ("top_k", TopKLogitsWarper), ("top_p", TopPLogitsWarper), ("min_p", MinPLogitsWarper):
        scores = warper(options[name])(None, scores) if name in options else scores
    expected = scores.softmax(-1)[0].numpy()
    result = toy.generate([START, 2], n=1000, max_tokens=1, temperature=1.5, seed=1, **options)
    counts = Counter(one.tokens[0] for one in result.alternatives)
    for token, chance in enumerate(expected):
        assert abs(counts[token] - 1000 * chance) <= 4.5 * math.sqrt(1000 * chance * (1 - chance))


def test_unseeded_samples_differ():
    toy = Toy()
    assert len({toy.generate("a", temperature=2, max_tokens=20).text for _ in range(5)}) > 1


def test_logprobs_are_the_models_own():
    toy = Toy()
    result = toy.generate(
        [START], max_tokens=6, logprobs=3, temperature=0.5, seed=0, logit_bias={4: 3}, banned="ab"
    )
    for at, entry in enumerate(result.logprobs):
        expected = toy.logprobs([START, *result.tokens[:at]])
        assert entry.logprob == pytest.approx(expected[result.tokens[at]], abs=1e-5)
        assert [top.token for top in entry.top] == list(np.argsort(-expected)[:3])
    assert result.logprob == pytest.approx(sum(entry.logprob for entry in result.logprobs))
    assert toy.score([START], result.tokens).logprob == pytest.approx(result.logprob)
    assert toy.generate([START], max_tokens=2).logprob is None


def test_score_of_a_long_continuation():
    toy = Toy()
    tokens = [2 + at % 7 for at in range(300)]
    expected = sum(toy.logprobs([START, *tokens[:at]])[token] for at, token in enumerate(tokens))
    assert float(toy.score([START], tokens)) == pytest.approx(expected, rel=1e-5)
    assert toy.score("a", "").logprob == 0


def test_max_tokens_cuts_a_right_draft():
    result = reciter("one two").generate("Q", prediction="one two", max_tokens=2)
    assert (result.text, len(result.tokens), result.finish_reason) == ("on", 2, "length")
    assert reciter("one").generate("Q", max_tokens=0).text == ""


def test_the_end_token_inside_a_draft():
    stream = reciter("one").stream("Q", prediction="one two three")
    assert "".join(chunk.text for chunk in stream) == "one"
    assert (stream.result.tokens[-1], stream.result.finish_reason) == (END, "stop")


def test_a_stop_inside_a_draft_beats_max_tokens():
    result = reciter("a STOP b c").generate("Q", prediction="a STOP b c", stop="STOP", max_tokens=2)
    assert (result.text, result.finish_reason) == ("a ", "stop")


def test_no_part_of_a_stop_string_is_streamed():
    assert "".join(chunk.text for chunk in reciter("xDEFGxDEFGHIJy").stream("Q", stop="DEFGHIJ")) == "xDEFGx"
    assert "".join(chunk.text for chunk in reciter("xDEFG").stream("Q", stop="DEFGHIJ")) == "xDEFG"


def test_models_with_no_or_many_end_tokens_and_no_bos():
    endless = Toy(words=tokenizer(ends=(), prefix=()))
    assert len(endless.generate("", max_tokens=30).tokens) == 30
    result = Toy(words=tokenizer(ends=range(1, 11))).generate([START], max_tokens=99)
    assert result.finish_reason == "stop"
    assert [token in range(1, 11) for token in result.tokens].index(True) == len(result.tokens) - 1


def test_a_banned_token_after_a_repeated_phrase_is_never_drafted():
    toy = reciter("see #x")
    (mark,) = toy.tokenize("#")
    result = toy.generate("see # see # see # Q", banned_tokens=[mark])
    assert mark not in result.tokens
    assert all(mark not in tokens for tokens in toy.runtime.passes[1:])
    assert result.stats.accepted_tokens


def test_invalid_bytes_become_replacement_characters():
    words = tokenizer(BYTES)
    script = [words.vocabulary.find(bytes([byte])) for byte in b"a\xffb\xc3\xa9\xc3"]
    assert [chunk.text for chunk in reciter(script).stream("Q")] == ["a", "\ufffd", "b", "é", "\ufffd"]


def test_spaces_before_punctuation_are_kept():
    assert reciter("a ... b , c").generate("Q").text == "a ... b , c"


def test_padding_ids_are_never_chosen():
    toy = Toy(lambda tokens: np.arange(20, dtype=np.float32), tokenizer(padding=4))
    assert max(toy.generate("a", max_tokens=30, temperature=1).tokens) == 15


def test_every_token_forbidden_names_the_constraint():
    with pytest.raises(tokentree.ConstraintError, match="banned_tokens"):
        Toy().generate("a", banned_tokens=list(range(16)))


def test_nan_logits_are_an_error():
    with pytest.raises(tokentree.Error, match="NaN"):
        Toy().generate("a", logits_processors=[lambda prompt, output, logits: logits * np.nan])


def test_a_processor_that_fails_only_on_drafts_changes_nothing():
    def picky(prompt, output, logits):
        assert b"x" not in toy.spell(output)
        return logits

    toy = reciter("one two")
    assert toy.generate("Q", prediction="onx two", logits_processors=[picky]).text == "one two"


def test_output_ends_at_the_context():
    result = Toy(random_logits(16, end=-99), context=20).generate([START] * 15, max_tokens=99, n=3)
    assert [(len(one.tokens), one.finish_reason) for one in result.alternatives] == [(5, "length")] * 3


def test_chunks_name_their_source_and_sample():
    chunks = list(reciter("one two! one two").stream("Q", prediction="one", n=2))
    for index in range(2):
        own = [chunk for chunk in chunks if chunk.index == index]
        assert "".join(chunk.text for chunk in own) == "one two! one two"
        assert [own[at].source for at in (0, 7, -1)] == ["prediction", "model", "lookup"]


@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [
        ("a", {"max_token": 3}, "did you mean 'max_tokens'"),
        ("a", {"max_tokens": -1}, "max_tokens"),
        ("a", {"temperature": math.nan}, "temperature"),
        ("a", {"top_p": 2}, "top_p"),
        ("a", {"n": 10**6}, "1024"),
        ("a", {"stop": [""]}, "stop"),
        ("a", {"heal": "rollback-0"}, "heal"),
        ("a", {"logit_bias": {16: 1}}, "ids are 0 to 15"),
        ("a", {"logit_bias": {2: math.inf}}, "logit_bias"),
        ("a", {"banned_tokens": [-1]}, "ids are 0 to 15"),
        ("a", {"logits_processors": [lambda *_: None]}, "must return a float array"),
        ("a", {"template_args": {"x": 1}}, "chat messages"),
        ("a", {"suffix": "b"}, "no infill tokens"),
        ("a", {"prediction": "a" * 5_000_000}, "limit"),
        ([2, 99], {}, "token id 99"),
        (["a"], {}, "token ids or chat messages"),
        (b"a", {}, "not bytes"),
        ("a\ud800", {}, "offset 1"),
        ("ab<s>aZ", {}, "'Z' at offset 6"),
        ("c" * 600, {}, "context holds 512"),
        ("c" * 10**7, {}, "context holds 512"),
        ([{"role": "user"}], {}, "content of message 0"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input(prompt, options, cause):
    toy = Toy()
    with pytest.raises(tokentree.InputError, match=cause):
        toy.generate(prompt, **options)
    assert toy.generate([START], max_tokens=5).tokens == reference(toy, [START], max_tokens=5)[1]
