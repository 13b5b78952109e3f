import csv
import io
import json

import pytest

from tests.tasks.extract.test_extract import copier

WORDS = {"type": "array", "items": {"type": "string", "format": "quote"}}
SCHEMA = json.dumps({"type": "object", "properties": {"words": WORDS}, "required": ["words"]})
ROWS = 'id,Text,right\n1," x\r\nAB c","{""words"": [""AB""]}"\n2,,\n3,D e F,"{""words"": [""F""]}"\n'


@pytest.fixture
def extract(run, tmp_path):
    (tmp_path / "in.csv").write_bytes(ROWS.encode())
    (tmp_path / "schema.json").write_text(SCHEMA)
    return lambda *more: run(
        copier(), "extract", "--schema", tmp_path / "schema.json", "-i", tmp_path / "in.csv", *more
    )


def test_one_text(run):
    assert json.loads(run(copier(), "extract", "a BC d", "--schema", SCHEMA).out) == {"words": ["BC"]}
    whole = json.loads(run(copier(), "extract", "--schema", SCHEMA, "--json", stdin=b"a BC d").out)
    assert whole["fields"]["/words/0"] == {"span": [2, 4], "confidence": 1.0}


def test_spans_are_offsets_in_the_cell(extract):
    done = extract("--json")
    first, empty, last = map(json.loads, done.out.splitlines())
    assert first["Text"][slice(*first["fields"]["/words/0"]["span"])] == "AB"
    assert (done.code, empty["error"], last["value"]) == (1, "line 4: its text is empty", {"words": ["D", "F"]})


def test_csv_has_a_column_for_each_property(extract):
    row = list(csv.DictReader(io.StringIO(extract("{id}: {text}").out)))[-1]
    assert json.loads(row["value.words"]) == ["D", "F"]
    assert json.loads(row["fields"])["/words/0"]["span"] == [3, 4]


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_a_run_resumes_and_is_scored_whole(extract, tmp_path, name):
    output = tmp_path / name
    extract("--output", output)
    whole = output.read_bytes()
    for size in range(0, len(whole), 97):
        output.write_bytes(whole[:size])
        assert "words: 50.0% (1 of 2)" in extract("--output", output, "--gold", "right").err
        assert output.read_bytes() == whole
    assert "options differ" in extract("--output", output, "--instruction", "Other.").err


def test_examples_are_checked_against_the_schema(extract, tmp_path):
    (tmp_path / "shots.jsonl").write_text('{"text": "g h", "value": {"words": ["i"]}}\n')
    done = extract("--examples", tmp_path / "shots.jsonl")
    assert (done.code, done.out) == (1, "")
    assert "example 1 breaks the schema" in done.err


def test_a_bad_schema_spoils_no_output(extract, tmp_path):
    extract("--output", tmp_path / "out.csv")
    before = (tmp_path / "out.csv").read_bytes()
    assert "is the input" in extract("--output", tmp_path / "schema.json", "--restart").err
    (tmp_path / "schema.json").write_text('{"type": "strin"}')
    assert "invalid" in extract("--output", tmp_path / "out.csv", "--restart").err
    assert (tmp_path / "out.csv").read_bytes() == before


@pytest.mark.parametrize("above", ["Tickets\n\n", "sep=,\n", "# Source: mail, post, fax, phone\n", "a;b;c;d\n"])
def test_a_title_is_not_taken_for_the_header(extract, tmp_path, above):
    expected = extract("--json").out.splitlines()[-1]
    (tmp_path / "in.csv").write_bytes((above + ROWS).encode())
    assert extract("--json").out.splitlines()[-1] == expected
