import csv
import io
import json

import pytest

from tests.tasks.decide.test_decide import answering

ROWS = "text,label\nwin cash,spam\nhello,ham\nwin win,ham\n@alice hi,ham\n"


@pytest.fixture
def model():
    def weigh(prompt):
        sure = 0.9 if "win" in prompt.rpartition("u\n")[2] else 0.2
        sure = 0.8 if "Text: spam" in prompt else sure  # It knows both labels equally well, and so has no bias.
        return {"spam": sure, "ham": 1 - sure, "yes": sure, "no": 1 - sure}

    return answering(weigh)


@pytest.fixture
def file(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def test_one_text(run, model):
    assert run(model, "decide", "Spam?", "win").out == "yes\n"
    done = run(model, "decide", "Kind?", "-o", "spam=an advert", "-o", "ham", "--json", stdin=b"win")
    assert json.loads(done.out)["probabilities"] == pytest.approx({"spam": 0.9, "ham": 0.1}, abs=1e-3)
    assert "- spam: an advert" in model.spell(model.runtime.seen[-1]).decode()


def test_gold_gives_what_a_threshold_needs_also_after_resuming(run, model, file, tmp_path):
    command = "decide", "Kind?", "-o", "spam", "-o", "ham", "--input", file("in.csv", ROWS), "--gold", "label"
    first, again = (run(model, *command, "--output", tmp_path / "out.csv").err for _ in range(2))
    for report in first, again:
        assert "Accuracy: 75.0% (3 of 4)" in report
        assert "Always ham: 75.0%" in report
        assert "F1, averaged over the labels: 0.733" in report
        assert "Calibration error: 0.300" in report
        assert "with a confidence of 0.8999 or more: 50.0% (1 of 2)" in report
    assert ("1 cells got an apostrophe" in first, "Keeping the 4 rows" in again) == (True, True)


@pytest.mark.parametrize("command", [("decide", "Spam?"), ("choose", "{text}", "-o", "yes", "-o", "no")])
def test_gold_labels_that_are_no_options_are_named_before_the_model_loads(run, file, command):
    done = run(None, *command, "--input", file("in.csv", ROWS), "--gold", "label")
    assert (done.code, done.out, "holds spam, ham" in done.err) == (1, "", True)


def test_a_table_with_no_header_and_options_from_its_examples(run, model, file):
    data = file("in.tsv", "spam\twin, now\nham\thello, you\n")
    assert "--columns" in run(None, "decide", "Kind?", "--input", data).err
    done = run(model, "decide", "Kind?", "--input", data, "--columns", "label,text", "--examples", data)
    rows = list(csv.DictReader(io.StringIO(done.out)))
    assert [(row["text"], row["answer"]) for row in rows] == [("win, now", "spam"), ("hello, you", "ham")]
    assert all(model.spell(seen).count(b"hello") == 1 for seen in model.runtime.seen)
    assert "3 columns" in run(None, "decide", "Kind?", "--input", data, "--columns", "a,b,text").err


def test_several_questions(run, model, file):
    questions = {"label": {"question": "Kind?", "levels": ["ham", "spam"]}, "sure": "Spam?"}
    flags = "--questions", file("q.json", json.dumps(questions))
    assert run(model, "decide", *flags, "win").out == "label: spam\nsure: yes\n"
    done = run(model, "decide", *flags, "--input", file("in.csv", ROWS), "--json", "--gold", "label")
    row = json.loads(done.out.splitlines()[0])
    assert (row["label.score"], row["sure.answer"]) == (pytest.approx(0.9, abs=1e-3), "yes")
    assert "(3 of 4)" in done.err
    assert "must have a question" in run(None, "decide", "--questions", file("q.json", '{"a": {}}'), "win").err
