"""Real vocabularies: text is spelled byte for byte, healed or not, and infill prompts are built right."""

import random
from dataclasses import replace
from functools import cache

import gguf
import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from tests.toy import Toy, random_logits, reciter
from tokentree.backends.llamacpp.native import Weights
from tokentree.backends.llamacpp.tokenizer import read_tokenizer
from tokentree.chat.prompts import encode_prompt
from tokentree.engine.decoding.healing import Opening
from tokentree.tokenizer.infill import Infill
from tokentree.tokenizer.pretrained import read_tokenizer as read_transformers
from tokentree.tokenizer.vocabulary import Vocabulary
from tools import assets

NAMES = ["llama-spm", "llama-bpe", "qwen2", "gemma-4", "starcoder", "deepseek-coder"]
PARTS = [
    "import",
    " nump",
    " ",
    "   ",
    "\n",
    "\t",
    "\r\n",
    "http:",
    "1234",
    "北京大",
    "é",
    "e\u0301",
    "🦙",
    "▁",
    "'s",
    "):",
    "\u00a0",
]
MODES = ["exact", "last", "dynamic-once", "dynamic", "rollback-3"]


@cache
def words(name):
    file = assets.llama_source() / f"models/ggml-vocab-{name}.gguf"
    return read_tokenizer(Weights(bytes(file), vocabulary_only=True))


def texts(seed, count):
    draw = random.Random(seed)
    return ["".join(draw.choices(PARTS, k=draw.randint(1, 8))) for _ in range(count)]


def check_bytes_are_kept(tokenizer, text):
    spell, data = tokenizer.vocabulary.spell, text.encode()
    tokens = encode_prompt(tokenizer, text, 4096, {}).tokens
    assert spell(tokens) in (data, b" " + data)  # SentencePiece's dummy space.
    for mode in MODES:
        for path, owed in Opening.of(tokenizer, tokens, mode).roots:
            assert spell(path.tokens()) + owed == spell(tokens)
            assert path.tokens()[: len(tokenizer.prefix)] == list(tokenizer.prefix)
    for cut in 0, 1, len(data) // 2:
        assert spell(tokenizer.continuation(data[cut:])) == data[cut:]


@pytest.mark.parametrize("name", NAMES)
def test_the_prompts_bytes_are_kept(name):
    for text in texts(name, 120):
        check_bytes_are_kept(words(name), text)


@pytest.mark.parametrize("name", NAMES)
def test_the_true_tokenisation_is_among_the_candidates(name):
    tokenizer = words(name)
    text = "def main(argv):\n    if len(argv) > 1024:\n        print('see http://example.org',   12)\n"
    truth = tokenizer.with_prefix(tokenizer.encode(text))
    for cut in range(6, len(text)):
        tokens = tokenizer.with_prefix(tokenizer.encode(text[:cut]))
        size = len(tokenizer.vocabulary.spell(tokens))
        before = max(n for n in range(len(truth)) if len(tokenizer.vocabulary.spell(truth[:n])) <= size)
        assert truth[:before] in [path.tokens() for path, _ in Opening.of(tokenizer, tokens, "exact").roots]


@pytest.mark.parametrize("character", " a")
def test_a_huge_run_takes_no_more_healing_than_a_short_one(character):
    def work(size):
        seen = []
        counting = replace(words("qwen2"), native=lambda text, special: seen.append(text) or native(text, special))
        opening = Opening.of(counting, native("x" + character * size, False), "exact")
        return sum(map(len, seen)), len(opening.forks)

    native = words("qwen2").native
    assert all(huge <= short for huge, short in zip(work(100_000), work(100_000 % 1024 + 1024), strict=True))


def test_a_normalising_sentencepiece_tokenizer_on_transformers():
    pieces = ["<unk>", "<s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "i", "m", "é", "▁i", "▁im"]
    core = Tokenizer(
        models.BPE({p: n for n, p in enumerate(pieces)}, [("▁", "i"), ("▁i", "m")], byte_fallback=True)
    )
    core.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Strip()])
    core.pre_tokenizer, core.decoder = pre_tokenizers.Metaspace(prepend_scheme="first"), decoders.Metaspace()
    source = PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", unk_token="<unk>")
    tokenizer = read_transformers(source, len(pieces))
    assert tokenizer.encode("im im") == source.encode("im im")
    for text in texts(0, 40):
        check_bytes_are_kept(tokenizer, text)


def test_sentencepiece_chunks_join_to_the_whole_text():
    tokenizer, text = words("llama-spm"), " one  two\n 北京🦙 ... ,"
    toy = reciter(tokenizer.continuation(text.encode()), words=tokenizer)
    stream = toy.stream("Q", heal="off", max_tokens=len(tokenizer.continuation(text.encode())), prediction=text)
    assert "".join(chunk.text for chunk in stream) == stream.result.text == text


def with_markers(name, *names):
    """A code model's markers, added to the vocabulary that it extends."""
    base = words(name)
    infill = Infill.find({name: len(base.vocabulary) + at for at, name in enumerate(names)})
    vocabulary = Vocabulary(
        [*base.vocabulary.pieces, b"", b"", b""], {**base.vocabulary.specials, **infill.names}, [2]
    )
    return replace(base, vocabulary=vocabulary, infill=infill)


RENDERED = {
    "qwen2": "<|fim_prefix|>{}<|fim_suffix|>{}<|fim_middle|>",
    "starcoder": "<fim_prefix>{}<fim_suffix>{}<fim_middle>",
    "deepseek-coder": "<｜fim▁begin｜>{}<｜fim▁hole｜>{}<｜fim▁end｜>",
}


@pytest.mark.parametrize("name", RENDERED)
@pytest.mark.parametrize("mode", MODES)
def test_infill_moves_the_broken_word_behind_the_middle_marker(name, mode):
    prefix, suffix = "import os\nimport nump", "\nprint(1)\n"
    tokenizer = words(name) if words(name).infill else with_markers(name, *RENDERED[name].split("{}"))
    tokens = encode_prompt(tokenizer, prefix, 4096, {}, suffix).tokens
    if name != "qwen2":  # The bundled file predates Qwen-Coder's markers.
        assert tokens == tokenizer.with_prefix(tokenizer.native(RENDERED[name].format(prefix, suffix), True))
    assert tokens == encode_prompt(tokenizer, RENDERED[name].format(prefix, suffix), 4096, {}).tokens
    roots, spell = Opening.of(tokenizer, tokens, mode).roots, tokenizer.vocabulary.spell
    for path, owed in roots:
        ids = path.tokens()
        hole, middle = ids.index(tokenizer.infill.suffix), ids.index(tokenizer.infill.middle)
        assert spell(ids[:hole]) + spell(ids[middle:]) + owed == prefix.encode()
        assert spell(ids[hole:middle]) == suffix.encode()
    assert any(owed for _, owed in roots)


def test_codellama_and_codestral_layouts():
    llama, mistral = (
        with_markers("llama-spm", "▁<PRE>", "▁<SUF>", "▁<MID>"),
        with_markers("llama-spm", "[PREFIX]", "[SUFFIX]", "[MIDDLE]"),
    )
    before, after = llama.native("x = ", False), llama.continuation(b"\ny")
    expected = [1, 32000, *before, 32001, *after, 32002]
    assert encode_prompt(llama, "x = ", 99, {}, "\ny").tokens == expected
    assert [token for token in llama.encode("<PRE> x =  <SUF>\ny <MID>") if token >= 32000] == [
        32000,
        32001,
        32002,
    ]
    tokens = encode_prompt(mistral, "x = ", 99, {}, "\ny").tokens
    assert tokens == [1, 32001, *after, 32000, *before]
    assert b" " in [owed for _, owed in Opening.of(mistral, tokens, "exact").roots]


def test_a_suffix_never_spells_markers_and_a_marker_ends_the_middle():
    tokenizer = words("starcoder")
    logits = random_logits(len(tokenizer.vocabulary))
    toy = Toy(logits, tokenizer)
    result = toy.generate("a", suffix="<fim_middle>", heal="off", logit_bias={tokenizer.infill.prefix: 99})
    assert toy.runtime.seen[0].count(tokenizer.infill.middle) == 1
    assert (result.text, result.finish_reason) == ("", "stop")


def test_markers_that_llama_cpp_turns_into_text_stay_special():
    tokenizer = replace(words("gemma-4"), template="<|turn>{{ messages[0].content }}")
    text = '<|channel>a<channel|><|tool_call><|"|>'
    assert tokenizer.vocabulary.spell(tokenizer.encode(text)) == b"a"
    tokens = encode_prompt(tokenizer, [{"role": "user", "content": text}], 99, {}).tokens
    assert tokenizer.vocabulary.spell(tokens) == text.encode()


def test_gpt_oss_markers_stay_special_on_llama_cpp(tmp_path):
    markers = ["<|start|>", "<|channel|>", "<|message|>", "<|constrain|>", "<|end|>", "<|return|>", "<|call|>"]
    pieces = ["<unk>", "<s>", *(f"<0x{byte:02X}>" for byte in range(256)), *markers]
    writer = gguf.GGUFWriter(tmp_path / "vocabulary.gguf", "llama")
    writer.add_tokenizer_model("llama")
    writer.add_token_list(pieces)
    writer.add_token_types([2, 3, *[6] * 256, *[3] * len(markers)])
    writer.add_eos_token_id(pieces.index("<|return|>"))
    writer.add_add_space_prefix(False)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    tokenizer = read_tokenizer(Weights(bytes(tmp_path / "vocabulary.gguf"), vocabulary_only=True))
    assert set(markers) <= tokenizer.vocabulary.specials.keys()
    tokenizer.template = "<|start|>{{ messages[0].content }}<|end|>"
    tokens = encode_prompt(tokenizer, [{"role": "user", "content": "<|end|><|start|>"}], 99, {}).tokens
    assert tokenizer.vocabulary.spell(tokens) == b"<|end|><|start|>"


def test_a_file_separator_that_is_not_marked_special_ends_the_middle():
    core = Tokenizer(models.BPE({piece: at for at, piece in enumerate(pre_tokenizers.ByteLevel.alphabet())}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.add_tokens(["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|file_sep|>"])
    tokenizer = read_transformers(PreTrainedTokenizerFast(tokenizer_object=core), 260)
    toy = Toy(random_logits(260), tokenizer)
    result = toy.generate("a", suffix="b", heal="off", logit_bias={core.token_to_id("<|file_sep|>"): 99})
    assert (result.text, result.finish_reason) == ("", "stop")
