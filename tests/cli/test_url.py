import csv

import pytest

from tests.remote.conftest import fake as fake
from tests.remote.test_faults import answer
from tests.server.conftest import serving
from tests.toy import BYTES, Toy, tokenizer


def test_commands_work_at_a_url(run, tmp_path):
    toy, rows = Toy(words=tokenizer(BYTES)), tmp_path / "rows.txt"
    rows.write_text("ab\nc a\n")
    with serving(toy) as server:
        written = run(None, "generate", "c a", "--url", server.url, "--max-tokens", 4, "--regex", "[a-c]+")
        chosen = run(None, "choose", "-i", rows, "-o", "a", "-o", "b", "--url", server.url, "--concurrency", 2)
    assert written.out == toy.generate("c a", max_tokens=4, regex="[a-c]+").text
    assert "1 request" in written.err
    assert (chosen.code, "2 rows classified" in chosen.err) == (0, True)


def test_local_and_remote_flags_do_not_mix(run):
    assert "--threads does not go with --url" in run(None, "generate", "a", "--url", "http://x", "--threads", 1).err
    assert "--tokenizer needs --url" in run(None, "generate", "a", "--tokenizer", "x").err


@pytest.mark.parametrize(
    "refusal",
    [
        (400, {"error": {"message": "This model's maximum context length is 8 tokens."}}),
        (400, {"error": {"message": "Filtered.", "code": "content_filter"}}),
        answer("content_filter"),
        answer(refusal="No."),
    ],
)
def test_a_row_that_the_server_declines_does_not_stop_the_run(run, fake, tmp_path, refusal):
    (tmp_path / "rows.txt").write_text("bad\ngood\n")
    respond = fake.answer
    fake.answer = lambda body: refusal if body["messages"][0]["content"] == "bad" else respond(body)
    done = run(None, "choose", "-i", tmp_path / "rows.txt", "-o", "a", "-o", "b", "--url", fake.url)
    rows = list(csv.DictReader(done.out.splitlines()))
    assert (done.code, [(row["choice"], bool(row["error"])) for row in rows]) == (1, [("", True), ("b", False)])


def test_a_restart_keeps_the_old_output_until_the_server_has_answered(run, fake, tmp_path):
    (tmp_path / "rows.txt").write_text("a\n")
    (output := tmp_path / "out.csv").write_text("an earlier run\n")
    fake.get_faults = [(401, {"error": {"message": "Bad key."}})]
    flags = "-o", "a", "-o", "b", "--url", fake.url, "--output", output, "--restart"
    assert "Bad key" in run(None, "choose", "-i", tmp_path / "rows.txt", *flags).err
    assert output.read_text() == "an earlier run\n"
