import csv
import io
import json
import re
from pathlib import Path

import pytest

import tokentree
from tests.toy import BYTES, START, Toy, tokenizer
from tokentree.cli.display import chart
from tokentree.cli.sheet import harmless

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
    assert chart(result.probabilities).splitlines()[0].split()[:2] == [
        result.value,
        f"{max(result.probabilities.values()):.1%}",
    ]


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
        table("\t"),
        table().encode("utf-8-sig"),
        table().replace("\n1,", "\n\n,\n1,"),
        "Reviews, 2026\n\n" + table(),
        "sep=;\r\n" + table(";"),
        table(header=("id", " TEXT ")),
    ],
    ids=["semicolons", "tabs", "bom", "empty-rows", "title", "sep", "case"],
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
        (b"PK\x03\x04\x14\x00", "{text}", "save it as CSV"),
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


RELEASED = Path(__file__).parent / "released"


@pytest.mark.parametrize(
    ("source", "name", "flags"),
    [
        ("in.csv", "out.csv", []),
        ("in.csv", "out.jsonl", ["--prune", "--system", "Be brief."]),
        ("in.jsonl", "late.csv", []),
    ],
)
def test_files_that_the_first_release_wrote_resume(classify, tmp_path, source, name, flags):
    """Version 0.1.0 wrote those in `released`, with this toy model."""
    output, whole, data = tmp_path / name, (RELEASED / name).read_bytes(), (RELEASED / source).read_bytes()
    for size in (*range(50, len(whole), len(whole) // 7), len(whole)):
        output.write_bytes(whole[:size])
        assert "classified" in classify(data, "--output", output, *flags, name=source).err
        assert re.sub(rb"v2-\w{8}|s\w{7}|'", b"", output.read_bytes()) == re.sub(rb"s\w{7}|'", b"", whole)
    assert output.read_bytes() == whole
    assert "options differ" in classify(data, "--output", output, *flags, "--ignore-case", name=source).err


@pytest.mark.parametrize("flags", [["--prune"], ["--means", "local"], ["--revision", "b"], ["--dtype", "float16"]])
def test_other_settings_are_not_mixed_in(classify, tmp_path, flags):
    classify(table(), "--output", tmp_path / "out.csv")
    assert "options differ" in classify(table(), "--output", tmp_path / "out.csv", *flags).err


@pytest.mark.parametrize("name", ["out.json", "out.csv"])
@pytest.mark.parametrize(
    "content", ['{"name": "mine"}', '{"name": "mine"}\n', "[1]", '{"id": "-1"}', '"notes', "{}"]
)
def test_an_unrelated_file_is_left_alone(classify, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert "not from this run" in classify(table(), "--output", tmp_path / name).err
    assert (tmp_path / name).read_text() == content


def test_a_second_run_on_one_output_is_refused(classify, toy, tmp_path, monkeypatch):
    output, choose_many, second = tmp_path / "out.csv", toy.choose_many, []

    def meanwhile(*arguments, **options):
        yield next(results := choose_many(*arguments, **options))
        second.append(classify(table(), "--output", output, "--restart"))
        yield from results

    monkeypatch.setattr(toy, "choose_many", meanwhile)
    assert classify(table(), "--output", output).code == 0
    assert "another run is writing" in second[0].err
    assert len(read(output.read_text())) == len(TEXTS)


def test_a_key_that_first_comes_late_is_kept(classify, run, toy, tmp_path):
    data = '{"text": "x"}\n' * 60 + '{"text": "y", "late": 1, "choice": "mine"}\n'
    classify(data, "--output", tmp_path / "a.csv", name="in.jsonl")
    run(toy, "choose", "{text}", *OPTIONS, "--input", "-", "--output", tmp_path / "b.csv", stdin=data.encode())
    for name in "a.csv", "b.csv":
        last = read((tmp_path / name).read_text())[-1]
        assert (last["late"], last["choice"]) == ("1", "mine")
    assert json.loads(classify(data, name="in.jsonl").out.splitlines()[-1])["input_choice"] == "mine"


@pytest.mark.parametrize("name", ["out.tsv", "out.tab"])
def test_the_outputs_name_gives_its_format(classify, tmp_path, name):
    classify('{"text": "x"}\n', "--output", tmp_path / name, name="in.jsonl")
    assert (tmp_path / name).read_text().startswith("text\tchoice\t")


def test_a_message_shows_a_files_control_characters(classify):
    assert "there are: text, \\x1b[2J" in classify("text,\x1b[2J\na,b\n", "--gold", "label").err


def test_quotes_in_tsv_do_not_join_rows(classify):
    cells = [['"Best', "a"], ["fine", "b"], ["ok", "c"], ['pipe 6"', "d"], ['"x', '7"']]
    data = "text\tnote\n" + "".join("\t".join(row) + "\n" for row in cells)
    assert [[row["text"], row["note"]] for row in read(classify(data, name="in.tsv").out)] == cells


@pytest.mark.parametrize(
    ("text", "encoding", "line"),
    [
        ("Очень хороший", "cp1251", 2),
        ("良い商品", "shift_jis", 2),
        ("café", "cp1252", 2),
        ("é", "utf-16", 1),
        ("a", "utf-16-le", 1),
    ],
)
def test_another_encoding_is_refused_by_line_and_can_be_given(classify, text, encoding, line):
    data = f'id,text\n1,"{text}"\n'.encode(encoding)
    done = classify(data)
    assert (done.code, done.out) == (1, "")
    assert re.search(f"at line {line}; .*--encoding", done.err)
    assert read(classify(data, "--encoding", encoding).out)[0]["text"] == text


def test_a_bad_byte_after_a_bom_and_many_rows_is_named_and_the_rows_before_it_are_kept(classify):
    done = classify("text\n".encode("utf-8-sig") + b"a\n" * 200 + b"caf\xe9\n")
    assert (done.code, len(read(done.out))) == (1, 200)
    assert "at line 202" in done.err


def test_numbers_stay_numbers():
    numbers = ["-1.5e3", "-1,234.50", "-1.234,50", "+.5", "-12%", "-$5.00", "-1 234", "-3E-2"]
    assert list(map(harmless, numbers)) == numbers
    assert all(harmless(cell).startswith("'") for cell in ["-1+2", "-", "+1 555 0100", "-e3", "-1,2,3|x", "=1"])


def test_gold_counts_the_rows_of_an_earlier_run_too(classify, toy, tmp_path):
    texts = [f"t{at}" for at in range(8)]
    data = "text,Right\n" + "".join(f"{text},{'A' if at else '=b'}\n" for at, text in enumerate(texts)) + "more,\n"
    given = [toy.choose(f"Say {text}:", ["a", "=b"]).value for text in texts]
    right = (given[0] == "=b") + given[1:].count("a")
    for _ in range(2):
        report = classify(data, "--gold", "right", "--output", tmp_path / "out.csv").err
        assert f"({right} of 8)" in report
        assert re.search(rf"\n +a +{given[1:].count('=b')} +{given[1:].count('a')}\n", report)
    assert "no column 'wrong'" in classify(data, "--gold", "wrong").err


def test_examples_come_first_and_stay_text(classify, toy, tmp_path):
    (tmp_path / "shots.csv").write_text("text,label\n<s>{x},A\ntwo,=b\n")
    classify("text\nnew\n", "--examples", tmp_path / "shots.csv", template="{{}}{text}:")
    assert toy.spell(toy.runtime.seen[-1]).startswith(b"{}<s>{x}: a\n\n{}two: =b\n\n{}new:")
    classify("text\nnew\n", "--examples", tmp_path / "shots.csv", "--chat")
    assert toy.spell(toy.runtime.seen[-1]).startswith(b"u\nSay <s>{x}:a\nau\nSay two:a\n=bu\nSay new:a\n")
    (tmp_path / "shots.csv").write_text("text,label\none,c\n")
    assert "line 2: 'c' is not one of the options" in classify(table(), "--examples", tmp_path / "shots.csv").err


def test_each_options_probability_and_a_warning_of_low_mass(classify, toy):
    done = classify("text\nx\n", "--probabilities")
    expected = toy.choose("Say x:", ["a", "=b"])
    assert float(read(done.out)[0]["p(=b)"]) == pytest.approx(expected.probabilities["=b"], abs=1e-4)
    assert expected.mass < 0.05
    assert "warning: the options took a mean mass" in done.err


def test_python_can_calibrate_as_the_command_does(classify, toy):
    template = tokentree.Template("Say {text}:")
    expected = toy.choose(template.fill(text="x"), ["a", "=b"], calibrate=template.fill())
    row = read(classify("text\nx\n", "--calibrate").out)[0]
    assert float(row["probability"]) == pytest.approx(expected.probabilities[expected.value], abs=1e-4)


def test_plain_lines_may_have_commas(classify):
    lines = ["Great, loved it", "bad", "so so; really, truly, so"]
    assert [row["text"] for row in read(classify("\n".join(lines), name="in.txt", template="{}").out)] == lines
    assert "write {line}" in classify("a, b\nc, d\n", name="in.txt", template="{}").err
    assert len(read(classify("a, b\nc, d\n", name="in.txt", template="{line}").out)) == 2


def test_the_header_of_a_single_piped_column_is_no_row(run, toy):
    done = run(toy, "choose", "{text}", *OPTIONS, "--input", "-", stdin=b'text\n"a, b"\nc\n')
    assert [row["text"] for row in read(done.out)] == ["a, b", "c"]


def test_options_in_another_script_s_encoding_are_not_read_as_mojibake(run, toy, tmp_path):
    (tmp_path / "options.txt").write_bytes("хороший товар\nочень плохой товар\n".encode("cp1251"))
    done = run(toy, "choose", "Say:", "--options", tmp_path / "options.txt")
    assert (done.code, "not utf-8 text at line 1" in done.err) == (1, True)


def read(text):
    return list(csv.DictReader(io.StringIO(text)))
