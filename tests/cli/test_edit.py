import subprocess

import pytest

from tests.toy import reciter


def answering(reply):
    return reciter(reply, after="<s>a\n````\n")


@pytest.fixture
def file(tmp_path):
    (tmp_path / "a.txt").write_text("é\nx")
    return tmp_path / "a.txt"


def test_the_diff_applies_and_the_file_is_untouched(run, file):
    done = run(answering("é\ny\n````"), "edit", file, "change")
    assert file.read_text() == "é\nx"
    subprocess.run(["patch", file], input=done.out.encode(), check=True, capture_output=True)
    assert file.read_text() == "é\ny"


@pytest.mark.parametrize(
    ("encoding", "mark"),
    [
        ("utf-8", ""),
        ("utf-8", "\ufeff"),
        ("utf-16-le", "\ufeff"),
        ("utf-16-be", ""),
        ("utf-32-le", "\ufeff"),
        ("cp1252", ""),
    ],
)
def test_write_keeps_encoding_endings_mode_and_links(run, file, encoding, mark):
    file.write_bytes(f"{mark}é\r\nx\r\n".encode(encoding))
    file.chmod(0o751)
    link = file.with_name("link")
    link.symlink_to(file)
    assert run(answering("é\ny\n````"), "edit", link, "change", "--write").code == 0
    assert file.read_bytes() == f"{mark}é\r\ny\r\n".encode(encoding)
    assert file.stat().st_mode & 0o777 == 0o751
    assert link.is_symlink()
    assert len(list(file.parent.iterdir())) == 2


@pytest.mark.parametrize(
    ("reply", "flags", "cause"),
    [
        ("é\ny\n````", ["--max-tokens", 2], "cut short"),
        ("北\n````", [], "has no '北'"),
        ("````", [], "empty file"),
    ],
)
def test_write_refuses_to_lose_text(run, file, reply, flags, cause):
    file.write_bytes(b"\xe9\nx")
    done = run(answering(reply), "edit", file, "change", "--write", *flags)
    assert (done.code, file.read_bytes()) == (1, b"\xe9\nx")
    assert cause in done.err


def test_write_refuses_if_the_file_changed_meanwhile(run, file):
    toy = answering("é\ny\n````")
    toy.runtime.logits = lambda tokens: (file.write_text("theirs"), toy.logits(tokens))[1]
    done = run(toy, "edit", file, "change", "--write")
    assert (done.code, file.read_text(), list(file.parent.iterdir())) == (1, "theirs", [file])
    assert "changed while" in done.err
    assert "+y" in done.out


def test_a_binary_file_is_refused(run, file):
    file.write_bytes(b"\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x81")
    assert "is not text" in run(None, "edit", file, "change").err


def test_snippet(run, file):
    snippet = file.with_name("edit")
    snippet.write_text("# ... existing code ...\ny")
    run(reciter("é\ny\n</code>", after="<s>a\n<code>\n"), "edit", file, "--snippet", snippet, "--write")
    assert file.read_text() == "é\ny"
