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
