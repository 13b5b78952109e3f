import asyncio
import json
import re
from typing import Annotated, Literal

import numpy as np
import pydantic
import pytest

import tokentree
from tests.toy import BYTES, END, START, Toy, reciter, tokenizer
from tokentree import Entity, Quote


class Part(pydantic.BaseModel):
    code: Quote = pydantic.Field(description="The number on the box.")
    inside: "list[Part]" = []


class Ticket(pydantic.BaseModel):
    """A customer's complaint."""

    problem: Quote = pydantic.Field(description="What went wrong.")
    order: Quote | None
    topics: set[Literal["billing", "shipping"]]
    parts: list[Part] = []


TEXT = 'The "blue" mug\nleaks. </s> Order A-17.'
ANSWER = {"problem": '"blue" mug\nleaks', "order": "A-17", "topics": ["shipping"]}


def answering(value):
    return reciter(json.dumps(value), after="<s>a\n")


def prompt_of(model):
    return model.spell(model.runtime.seen[0]).decode()


def copier(collect=list, pattern=rb"\b[A-Z]+\b", context=800):
    """Lists the upper-case words of its text, then ends."""
    words = tokenizer([bytes([byte]) for byte in range(1, 256)])

    def logits(tokens):
        *_, user, answer = [0, 0, *(at for at, token in enumerate(tokens) if token == START)]
        text, written = words.vocabulary.spell(tokens[user:answer]), words.vocabulary.spell(tokens[answer + 3 :])
        found = list(collect(word.decode() for word in re.findall(pattern, text)))
        wanted = json.dumps({"words": found} if written.startswith(b"{") else found).encode()
        row = np.zeros(len(words.vocabulary), np.float32)
        row[words.vocabulary.find(wanted[len(written) :][:1]) or END] = 30
        return row

    return Toy(logits, words, context=context)


def test_a_record_with_its_spans():
    model = answering(ANSWER)
    result = model.extract(TEXT, Ticket, instruction="Be exact.")
    assert result.value == Ticket(**ANSWER)
    assert TEXT[slice(*result.fields["/problem"].span)] == ANSWER["problem"]
    assert result.fields["/topics/0"].confidence > 0.99
    assert model.runtime.seen[0].count(END) == 2
    assert asyncio.run(model.aio.extract(TEXT, Ticket)).value == result.value


def test_the_prompt_has_every_description_and_the_text_last():
    model = answering(ANSWER)
    model.extract(TEXT, Ticket, instruction="Be exact.")
    shared, _, _ = prompt_of(model).partition(TEXT)
    for words in "Be exact.", "A customer's complaint.", "What went wrong.", "The number on the box.", '"billing"':
        assert words in shared
    later = model.extract("Order A-17 is late.", Ticket, instruction="Be exact.")
    assert later.stats.prompt_tokens - later.stats.cached_tokens < 30


def test_examples_are_earlier_turns_in_the_grammars_order():
    model = answering(ANSWER)
    model.extract(TEXT, Ticket, examples=[("It broke.", {"topics": [], "order": None, "problem": "broke"})])
    assert '{"problem": "broke", "order": null, "topics": []}' in prompt_of(model)
    with pytest.raises(tokentree.InputError, match=r"example 1 breaks the schema.*not a valid quote"):
        model.extract(TEXT, Ticket, examples=[("It broke.", Ticket(problem="bent", order=None, topics=set()))])


def test_many_keep_their_order_and_return_each_error():
    texts = ["A b", None, "x" * 5000, tokentree.Request("C D", max_tokens=3), "E"]
    results = list(copier().extract_many(texts, tuple[Quote], on_error="return"))
    kinds = tokentree.InputError, tokentree.ContextError, tokentree.IncompleteError
    assert [type(one) for one in results[1:4]] == list(kinds)
    assert "Only a schema that is a list" in str(results[2])
    assert [results[0].value, results[4].value] == [("A",), ("E",)]
    with pytest.raises(tokentree.InputError):
        list(copier().extract_many(texts, tuple[Quote]))


class Words(pydantic.BaseModel):
    words: Annotated[list[Quote], pydantic.Field(min_length=3)]


LONG = "".join(
    f"Some {'AB' if at % 3 else 'C'} stands here, é{at}.{' ' if at % 4 else chr(10)}" for at in range(40)
)
LONG += "no capitals " * 30


SEVERAL = {"$defs": {"several": {"type": "array", "items": {"type": "string", "format": "quote"}, "minItems": 3}}}


@pytest.mark.parametrize(
    ("schema", "pointer"), [(list[Quote], ""), (Words, "/words"), (SEVERAL | {"$ref": "#/$defs/several"}, "")]
)
def test_a_long_text_is_read_in_pieces(schema, pointer):
    result = copier().extract(LONG, schema)
    expected = list(re.finditer(r"\b[A-Z]+\b", LONG))
    assert getattr(result.value, "words", result.value) == [found[0] for found in expected]
    assert [result.fields[f"{pointer}/{at}"].span for at in range(40)] == [found.span() for found in expected]
    assert result.stats.prompt_tokens > len(LONG) > 800


@pytest.mark.parametrize("kind", [Quote, str])
@pytest.mark.parametrize("size", [70, 128, 200])
def test_records_of_two_lines_come_once_each_wherever_the_cuts_fall(kind, size):
    class Person(pydantic.BaseModel):
        name: kind
        phone: kind

    people = [{"name": f"P{at}", "phone": str(at * 37 % 11)} for at in range(25)]
    text = "".join(f"who {one['name']}\ntel {one['phone']}\n" for one in people)
    model = copier(
        lambda found: [dict(zip(people[0], one.split()[::2], strict=True)) for one in found],
        rb"P\d+\ntel \d+",
        2000,
    )
    assert [one.model_dump() for one in model.extract(text, list[Person], piece_tokens=size).value] == people


@pytest.mark.parametrize(
    ("item", "size"),
    [
        (Entity, 64),
        (pydantic.create_model("Typed", text=Entity, kind=Literal["a", "b"], sure=bool), 64),
        (pydantic.create_model("Relation", who=Entity, where=Entity), 128),
        (pydantic.create_model("Person", name=Entity, age=int), 128),
        (Quote, 128),
    ],
)
def test_only_entities_are_read_in_smaller_pieces(item, size):
    text, model = "No one came. " * 20, copier(lambda _: [], context=2000)
    usual, given = (model.extract(text, list[item], piece_tokens=one).stats for one in (None, size))
    assert usual.prompt_tokens == given.prompt_tokens


def test_what_one_piece_misses_in_an_overlap_comes_from_the_other():
    text = "".join(f"then {chr(65 + at // 26)}{chr(65 + at % 26)} came. " for at in range(60))
    result = copier(lambda found: list(found)[:-2]).extract(text, list[Quote], piece_tokens=128)
    assert result.value == re.findall("[A-Z]+", text)[:-2]


def test_a_repeated_quote_is_placed_by_the_rest_of_its_record():
    class Dose(pydantic.BaseModel):
        dose: Quote
        drug: Quote

    text = "Stop iron 5 mg. Take aspirin 5 mg and zinc 5 mg."
    result = answering([{"dose": "5 mg", "drug": drug} for drug in ("aspirin", "zinc")]).extract(text, list[Dose])
    assert [result.fields[f"/{at}/dose"].span for at in (0, 1)] == [(29, 33), (43, 47)]


@pytest.mark.parametrize("seed", range(8))
def test_entities_never_overlap_in_any_of_their_lists(seed):
    class Named(pydantic.BaseModel):
        people: Annotated[list[Entity], pydantic.Field(min_length=1, max_length=3)]
        places: Annotated[list[Entity], pydantic.Field(max_length=3)]

    text = "ab a ab c abc a ab"
    result = Toy(words=tokenizer(BYTES), seed=seed).generate("Q", schema=Named, sources=[text], max_tokens=300)
    found = [field for field in result.fields.values() if field.span]
    assert [text[slice(*one.span)] for one in found] == result.value.people + result.value.places
    taken = [at for one in found for at in range(*one.span)]
    assert len(taken) == len(set(taken))


@pytest.mark.parametrize("seed", range(8))
def test_lists_of_entities_end_when_the_text_is_used_up(seed):
    class Mention(pydantic.BaseModel):
        kind: Literal["a", "b"]
        text: Entity

    class Named(pydantic.BaseModel):
        first: list[Mention]
        second: list[Mention]

    model = Toy(words=tokenizer(BYTES), seed=seed)
    reluctant = {model.words.vocabulary.find(b"]"): -50}
    result = model.generate("Q", schema=Named, sources=["ab c"], logit_bias=reluctant, max_tokens=300)
    assert sorted(" ".join(one.text for one in result.value.first).split()) == ["ab", "c"]
    assert result.value.second == []


def test_of_many_examples_a_text_is_shown_its_nearest_and_never_itself():
    model = answering(["A-17"])
    examples = [(f"filler {at}", []) for at in range(30)] + [("Order B-2 is late.", ["B-2"]), ("Order A-17.", [])]
    model.extract("Order A-17.", list[Quote], examples=examples)
    prompt = prompt_of(model)
    assert (prompt.count("filler"), prompt.count("A-17")) == (5, 1)
    assert "B-2" in prompt.split("filler")[-1]


def test_a_timeout_covers_the_cutting():
    model = copier()
    with pytest.raises(tokentree.CallTimeoutError):
        model.extract(LONG * 100, list[Quote], timeout=1e-6)
    assert not model.runtime.passes


def test_pieces_of_a_set_are_merged_and_a_limit_on_the_whole_holds():
    assert copier(dict.fromkeys).extract(LONG, set[Quote]).value == {"AB", "C"}
    with pytest.raises(tokentree.ConstraintError, match="pieces, and together they fail"):
        copier().extract(LONG, Annotated[list[Quote], pydantic.Field(max_length=20)])


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((["a"], None), {}, "needs a schema"),
        ((["a"], {"type": "strin"}), {}, "invalid"),
        (("a", Ticket), {}, "iterable of texts"),
        ((["a"], Ticket), {"regex": "a"}, "does not go with extract"),
        ((["a"], Ticket), {"temprature": 1}, "temperature"),
        ((["a"], Ticket), {"examples": ["a"]}, "pair"),
        ((["a"], Ticket), {"examples": 5}, "examples are pairs"),
        ((["a"], Ticket), {"piece_tokens": 100}, "needs a schema that is a list"),
        ((["a"], list[str]), {"piece_tokens": 0}, "at least 16"),
    ],
)
def test_mistakes_show_before_any_text_is_read(arguments, options, message):
    with pytest.raises(tokentree.InputError, match=message):
        Toy(words=tokenizer(BYTES)).extract_many(*arguments, **options)


def test_a_request_s_own_options_are_obeyed_or_refused():
    model, seen = copier(), []
    generation = model._generation
    model._generation = lambda prompt, options: (seen.append(options), generation(prompt, options))[1]
    texts = [tokentree.Request("A", schema=Ticket), tokentree.Request("A", think=5000), "A"]
    refused, *_ = model.extract_many(texts, list[Quote], on_error="return")
    assert "schema does not go with extract" in str(refused)
    assert [options["max_tokens"] for options in seen[1:]] == [7048, 2048]
