import json
import random
import re
from typing import Annotated, Literal

import numpy as np
import pydantic
import pytest

import tokentree
from benchmarks.decoding.schemas import JOINED
from tests.constraints.test_checked import SEARCHES
from tests.engine.test_sections import ASK, QWEN, words_for
from tests.toy import BYTES, Toy, reciter, tokenizer
from tokentree import Quote
from tokentree.constraints.formats import Schema
from tokentree.constraints.quote import Spans

WORDS = [
    "ab",
    "abc",
    "a",
    '"b"',
    "c\\n",
    "\n",
    "é",
    "naïve",
    "東京",
    "x\x7f\x01",
    "\r\n",
    "'",
    "👩‍👩‍👧",
    "<s>",
    "12",
]
toy = Toy(words=tokenizer([*BYTES, *JOINED, b'"a', b'b"', b'\\"', b'", "', b'"b",', b"\\n"]), context=2048)


class Note(pydantic.BaseModel):
    first: Quote
    maybe: Quote | None
    several: Annotated[list[Quote], pydantic.Field(min_length=3, max_length=5)]
    short: Annotated[Quote, pydantic.Field(max_length=3)]


def splits_a_word(text, at):
    return bool(re.fullmatch(r"[A-Za-z0-9éï]{2}", text[max(at - 1, 0) : at + 1]))


@pytest.mark.parametrize("seed", range(21))
def test_quotes_are_exact_spans_of_whole_words(seed):
    draw = random.Random(seed)
    sources = ["a " + "".join(draw.choice(WORDS) + draw.choice(["", " "]) for _ in range(8)) for _ in range(2)]
    result = toy.generate("Q", schema=Note, sources=sources, max_tokens=1000, **SEARCHES[seed % len(SEARCHES)])
    note = result.value
    quotes = {"/first": note.first, "/short": note.short} | {
        f"/several/{at}": one for at, one in enumerate(note.several)
    }
    for pointer, quote in (quotes | ({"/maybe": note.maybe} if note.maybe else {})).items():
        field = result.fields[pointer]
        source = sources[field.source]
        assert quote.strip() == quote == field.value == source[slice(*field.span)] != ""
        assert not any(splits_a_word(source, at) for at in field.span)
    places = {(field.source, field.span) for name, field in result.fields.items() if name.startswith("/several/")}
    assert len(places) == len(note.several)


def test_the_mask_is_what_allows_says_and_no_span_is_lost():
    source, vocabulary = 'ab "b" a\nab', toy.words.vocabulary
    found, stack = set(), [(toy._engine.spec.constraint(Schema(Quote, [source])), b"")]
    seen = set()
    while stack:
        state, text = stack.pop()
        if state.ended:
            found.add(json.loads(text))
        elif text not in seen:
            seen.add(text)
            scores = np.zeros(len(vocabulary), np.float32)
            state.mask(scores, vocabulary, b"")
            allowed = [
                token for token, piece in enumerate(vocabulary.pieces) if piece and state.allows(token, piece)
            ]
            assert np.flatnonzero(scores == 0).tolist() == allowed != []
            stack += [(state.advance(t, vocabulary.pieces[t]), text + vocabulary.pieces[t]) for t in allowed]
    edges = [at for at in range(len(source) + 1) if not splits_a_word(source, at)]
    spans = {source[start:end] for start in edges for end in edges if start < end}
    assert found == {span for span in spans if span == span.strip()}


@pytest.mark.parametrize(
    ("source", "inside", "outside"),
    [
        ("東京都に住む", "京都", ""),
        ("ฉันอยู่ที่บ้าน", "บ้าน", "บ"),
        ("Привет, мир", "мир", "Прив"),
        ("cafe\u0301 noir", "cafe\u0301", "cafe"),
        ("मेरा नाम", "नाम", "न"),
        ("买iPhone了", "iPhone", "Phone"),
        ("서울에서 왔다", "서울", ""),
        ("הוא בירושלים", "ירושלים", ""),
        ("snake_case 3.14", "14", "case"),
    ],
)
def test_word_boundaries_by_script(source, inside, outside):
    start = source.index(inside)
    assert Spans([source]).find(inside) == [(0, start, start + len(inside))]
    assert not Spans([source]).find(outside)


def test_a_repeated_word_is_listed_once_for_each_place():
    result = reciter('["ab", "ab", "ab", "ab"]').generate("Q", schema=list[Quote], sources="ab abc ab c")
    assert [result.fields[f"/{at}"].span for at in (0, 1)] == [(0, 2), (7, 9)]
    assert result.value.count("ab") == 2


def test_a_list_ends_when_nothing_is_left_to_quote():
    result = reciter('["a", "a", "a"]').generate("Q", schema=list[Quote], sources="a")
    assert result.value == ["a"]


def test_keys_can_be_quotes():
    result = reciter('{"ab": 1, "zz": 2}').generate("Q", schema=dict[Quote, Literal[1, 2]], sources="ab c")
    assert {"ab"} < result.value.keys() <= {"ab", "c", "ab c"}


def test_a_quote_or_a_constant():
    for text, span in ("none", None), ("b c", (2, 5)):
        result = reciter(f'"{text}"').generate("Q", schema=Quote | Literal["none"], sources="a b c")
        assert (result.value, result.fields[""].span) == (text, span)


@pytest.mark.parametrize("options", SEARCHES)
def test_quotes_and_stepping_back_after_thinking(options):
    schema = tuple[Quote, Annotated[int, pydantic.Field(ge=0, le=9), pydantic.AfterValidator(seven)]]
    stream = Toy(words=words_for(QWEN)).stream(ASK, think=8, schema=schema, sources="ab c", **options)
    assert "".join(chunk.text for chunk in stream if chunk.kind == "text") == stream.result.text
    assert stream.result.value == ("ab c"[slice(*stream.result.fields["/0"].span)], 7)
    assert 0 < stream.result.fields["/0"].confidence < 1


def seven(number):
    assert number == 7
    return number


def test_a_quote_after_a_healed_prompt_and_under_a_ban():
    assert toy.generate('Say {"x": ', schema=Quote, sources="ab abc", banned="abc").value == "ab"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schema": Note}, "give sources"),
        ({"regex": "a", "sources": "a"}, "give a schema too"),
        ({"schema": Note, "sources": "\ud800"}, "Unicode|unicode"),
        ({"schema": Note, "sources": "a" * (9 << 20)}, "the limit is"),
    ],
)
def test_bad_sources(options, message):
    with pytest.raises(tokentree.InputError, match=message):
        toy.generate("Q", **options)


def test_a_servers_output_is_verified_however_it_is_spelled():
    form = Schema(list[Quote], ["é b"])
    assert form.problem('[\n "\\u00e9",\n "b"]') == ""
    assert form.fields('[\n "\\u00e9",\n "b"]')["/1"] == tokentree.Field("b", (2, 3), None, 0)
    assert "not a valid quote" in form.problem('["c"]')
    assert "in the list already" in form.problem('["b", "b"]')


def test_spans_do_not_depend_on_where_a_long_text_is_cut_for_indexing(monkeypatch):
    draw = random.Random(0)
    texts = ["".join(draw.choices("ab1 .\r\né\u0301漢ก\u200d👩🇫🇷", k=200)) for _ in range(50)] + ["a" * 99 + " b"]
    whole = Spans(texts)
    monkeypatch.setattr("tokentree.constraints.quote._WINDOW", 5)
    cut = Spans(texts)
    assert (cut.data, cut.start.starts, cut.ends) == (whole.data, whole.start.starts, whole.ends)
