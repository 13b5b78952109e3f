import csv
import io
import json

import pytest

from tests.toy import BYTES, START, Toy, tokenizer
from tokentree.cli.choose import chart

OPTIONS = "-o", "a", "-o", "=b"
TEXTS = ["café, please", "=SUM(A1)", 'two\n"lines"', "<s>; x"]


def table(delimiter=",", header=("id", "text")):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, lineterminator="\n").writerows([header, *enumerate(TEXTS, -1)])
    return out.getvalue()


@pytest.fixture
def toy():
    return Toy(words=tokenizer(BYTES))


@pytest.fixture
def classify(run, toy, tmp_path):
    def classify(data, *more, name="in.csv", template="Say {text}:"):
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return run(toy, "choose", template, *OPTIONS, "--input", tmp_path / name, *more)

    return classify


def test_one_prompt(run, toy):
    result = toy.choose("Say:", ["a", "=b"])
    assert run(toy, "choose", "Say:", *OPTIONS).out == f"{result.value}\n"
    assert (
        json.loads(run(toy, "choose", *OPTIONS, "--json", stdin=b"Say:").out)["probabilities"]
        == result.probabilities
    )
    assert chart(result).splitlines()[0].split()[:2] == [result.value, f"{max(result.probabilities.values()):.1%}"]


def test_rows_get_the_library_s_answers_and_no_formulas(classify, toy):
    rows = list(csv.DictReader(io.StringIO(classify(table()).out)))
    assert [row["text"] for row in rows] == [TEXTS[0], "'=SUM(A1)", *TEXTS[2:]]
    assert rows[0]["id"] == "-1"
    assert all(START not in seen[1:] for seen in toy.runtime.seen)
    for row, text in zip(rows, TEXTS[:3], strict=False):
        expected = toy.choose(f"Say {text}:", ["a", "=b"])
        assert row["choice"] == expected.value.replace("=", "'=")
        assert float(row["probability"]) == pytest.approx(expected.probabilities[expected.value], abs=1e-4)


@pytest.mark.parametrize(
    "data",
    [
        table(";"),
        table("\t").encode("utf-16"),
        table().encode("utf-8-sig"),
        table().encode("cp1252"),
        table().replace("\n1,", "\n\n,\n1,"),
        "Reviews, 2026\n\n" + table(),
        "sep=;\r\n" + table(";"),
        table(header=("id", " TEXT ")),
    ],
    ids=["semicolons", "utf-16", "bom", "cp1252", "empty-rows", "title", "sep", "case"],
)
def test_files_as_people_save_them(classify, data):
    assert classify(data).out.replace("TEXT", "text") == classify(table()).out


def test_json_lines_and_plain_lines(classify):
    done = classify('{"Text": "x", "choice": 1}\n\n[1]\n{oops\n{"Text": 5}\n', name="in.jsonl")
    rows = [json.loads(line) for line in done.out.splitlines()]
    assert [bool(row["tokentree_error"]) for row in rows] == [False, True, True, False]
    assert (done.code, rows[0]["choice"]) == (1, 1)
    plain = [json.loads(line) for line in classify("x\n\n5\n", "--json", name="in.txt").out.splitlines()]
    assert [row["probabilities"] for row in plain] == [rows[at]["tokentree_probabilities"] for at in (0, 3)]


def test_bad_rows_are_reported_by_line_and_the_rest_go_on(classify):
    done = classify(f'id,text\n1,a,b\n2,"open\n3\n4,{"x" * 900}\n5,{"x" * (3 << 20)}\n6,fine\n')
    assert [line.split(":")[0] for line in done.err.splitlines()[:5]] == [f"line {n}" for n in range(2, 7)]
    assert done.code == 1
    assert list(csv.DictReader(io.StringIO(done.out)))[-1]["choice"]


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_a_run_resumes_from_any_byte(classify, toy, tmp_path, name):
    output = tmp_path / name
    classify(table(), "--output", output)
    whole = output.read_bytes()
    for size in range(0, len(whole), 11):
        output.write_bytes(whole[:size])
        assert classify(table(), "--output", output).code == 0
        assert output.read_bytes() == whole
    toy.runtime.passes.clear()
    assert "Keeping the 4 rows" in classify(table(), "--output", output).err
    assert not toy.runtime.passes
    assert "prompt or the options differ" in classify(table(), "--output", output, template="{text}").err
    assert "input differs" in classify(table().replace("please", "now"), "--output", output).err
    assert output.read_bytes() == whole
    assert classify(table(), "--output", output, "--restart", template="{text}").code == 0
    assert output.read_bytes().count(b"\n") == whole.count(b"\n")


@pytest.mark.parametrize(
    ("data", "template", "message"),
    [
        (table(), "{body}", "no header with a column for {body}; its first line is 'id,text'"),
        (table(), "no field", "template"),
        (table(), "{}", "say which column"),
        (table(header=("text", "Text")), "{text}", "two columns"),
        (b"PK\x03\x04...", "{text}", "save it as CSV"),
        ("\n\n", "{text}", "no rows"),
    ],
)
def test_errors_name_the_cause(classify, data, template, message):
    done = classify(data, template=template)
    assert (done.code, done.out) == (1, "")
    assert message in done.err


def test_the_input_is_never_overwritten(classify, tmp_path):
    assert "is the input" in classify(table(), "--output", tmp_path / "in.csv", "--restart").err
    assert (tmp_path / "in.csv").read_text() == table()
