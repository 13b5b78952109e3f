"""`/v1/edit` and `/v1/extract`, with the library as the oracle."""

from dataclasses import asdict

import numpy as np
import pytest

import tokentree
from tests.toy import BYTES, END, Toy, tokenizer

SOURCE = "def one():\n    return 1\n\n\ndef two():\n    return 2\n"
SCHEMA = {
    "type": "object",
    "properties": {"who": {"type": "string", "format": "quote"}, "urgent": {"type": "boolean"}},
    "required": ["who", "urgent"],
    "additionalProperties": False,
}


def rewriter(answer):
    """Writes `answer` byte by byte, inside the fence that the prompt opens."""
    words, script = tokenizer(BYTES), f"```python\n{answer}```".encode()

    def logits(tokens):
        row = np.zeros(len(words.vocabulary), np.float32)
        written = b"```python" + words.vocabulary.spell(tokens).rpartition(b"```python")[2]
        following = script[len(written) : len(written) + 1]
        row[words.vocabulary.find(following) if following else END] = 30
        return row

    return Toy(logits, words, context=4096)


@pytest.mark.parametrize("scope", ["two", [5, 6]])
def test_an_edit(serve, scope):
    model = rewriter("def two():\n    return 22\n")
    body = {"text": SOURCE, "instruction": "Return 22.", "scope": scope, "filename": "a.py"}
    answer = serve(model).http.post("/v1/edit", json=body).json()
    expected = model.edit(SOURCE, "Return 22.", scope=tuple(scope) if scope[0] == 5 else scope, filename="a.py")
    assert answer["text"] == SOURCE.replace("2", "22")
    assert (answer["diff"], answer["parts"]) == (expected.diff, expected.parts)
    assert answer["changes"] == [asdict(tokentree.Change(6, "    return 2\n", "    return 22\n"))]


def test_a_refused_or_cut_edit_comes_with_its_text(serve):
    http = serve(rewriter("def two(:\n    return 22\n")).http
    body = {"text": SOURCE, "instruction": "Return 22.", "scope": "two", "filename": "a.py"}
    refused = http.post("/v1/edit", json=body)
    assert (refused.status_code, refused.json()["error"]["code"]) == (422, "edit_refused")
    assert "def two(:" in refused.json()["error"]["text"]
    assert "def two(:" in http.post("/v1/edit", json=body | {"check": False}).json()["text"]
    cut = http.post("/v1/edit", json=body | {"max_tokens": 3})
    assert (cut.status_code, cut.json()["error"]["code"]) == (400, "incomplete")
    for fields in {"scope": "three"}, {"scope": [9, 2]}, {"stop": "a"}, {"stream": True}, {"logprobs": 1}:
        assert http.post("/v1/edit", json=body | fields).status_code == 400, fields


def test_an_extraction(serve):
    toy, text = Toy(words=tokenizer(BYTES), context=4096), "😀 Zoë rang twice"
    http = serve(toy).http
    body = {
        "text": text,
        "schema": SCHEMA,
        "instruction": "Who?",
        "examples": [["Al", {"who": "Al", "urgent": True}]],
    }
    answer, expected = http.post("/v1/extract", json=body).json(), toy.extract(**body)
    assert (answer["value"], answer["fields"].keys()) == (expected.value, expected.fields.keys())
    assert text[slice(*answer["fields"]["/who"]["span"])] == answer["value"]["who"]
    assert answer["fields"]["/urgent"]["confidence"] == pytest.approx(expected.fields["/urgent"].confidence)
    assert http.post("/v1/extract", json=body | {"max_tokens": 2}).json()["error"]["code"] == "incomplete"
    assert http.post("/v1/extract", json={"text": text}).json()["error"]["param"] == "schema"
