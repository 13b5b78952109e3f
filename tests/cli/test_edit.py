import os
import subprocess

import pytest

from tests.tasks.edit.scripted import SHOP, Scripted, padding, swapping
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
    assert run(answering("é\ny\n````"), "edit", link, "change", "--write", "--encoding", encoding).code == 0
    assert file.read_bytes() == f"{mark}é\r\ny\r\n".encode(encoding)
    assert file.stat().st_mode & 0o777 == 0o751
    assert link.is_symlink()
    assert len(list(file.parent.iterdir())) == 2


@pytest.mark.parametrize(
    ("reply", "flags", "cause"),
    [
        ("é\ny\n````", ["--max-tokens", 2], "cut short"),
        ("北\n````", [], "has no '北'"),
        ("````", [], "drops"),
    ],
)
def test_write_refuses_to_lose_text(run, file, reply, flags, cause):
    file.write_bytes(b"\xe9\nx")
    done = run(answering(reply), "edit", file, "change", "--write", "--encoding", "cp1252", *flags)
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
    assert "is not utf-8 text" in run(None, "edit", file, "change").err


def test_snippet(run, file):
    snippet = file.with_name("edit")
    snippet.write_text("# ... existing code ...\ny")
    run(reciter("é\ny\n</code>", after="<s>a\n<code>\n"), "edit", file, "--snippet", snippet, "--write")
    assert file.read_text() == "é\ny"


def test_a_second_file_is_never_the_instruction(run, file):
    other = file.with_name("b")
    other.write_text("x")
    for arguments in [other], [file.parent], ["missing.py"], [other, "change"]:
        done = run(None, "edit", file, *arguments, "--write")
        assert (done.code, "--instruction" in done.err) == (2, True)


def test_force_skips_the_guards(run, file):
    code = file.with_name("b.py")
    code.write_text("x = 1\n")
    done = run(Scripted(lambda _: "y (\n"), "edit", code, "change", "--write")
    assert (done.code, code.read_text(), "--force accepts it" in done.err) == (1, "x = 1\n", True)
    assert run(Scripted(lambda _: "y (\n"), "edit", code, "change", "--write", "--force").code == 0
    assert code.read_text() == "y (\n"


def test_standard_input_comes_back_changed_or_as_it_was(run):
    assert run(answering("y\n````"), "edit", "-", "change", stdin=b"x\r\n").out == "y\r\n"
    done = run(answering("(\n````"), "edit", "-", "change", "--filename", "a.py", stdin=b"x\r\n")
    assert (done.code, done.out) == (1, "x\r\n")
    assert run(None, "edit", "-", "change", "--write").code == 2


@pytest.mark.parametrize("flags", [[], ["--in", "round_cents"], ["--lines", "8-9"]])
def test_a_part_of_a_long_file(run, file, flags):
    file, text = file.with_name("shop.py"), SHOP + padding(500).replace("filler", "more")
    file.write_text(text)
    done = run(
        Scripted(swapping("amount, 2", "amount, 3")),
        "edit",
        file,
        "In round_cents, keep three digits.",
        "--write",
        *flags,
    )
    assert file.read_text() == text.replace("amount, 2", "amount, 3")
    assert "shop.py: Rewriting round_cents" in done.err


@pytest.mark.parametrize(
    "flags", [["--lines", "9-8"], ["--lines", "a"], ["--lines", "1", "--whole"], ["--undo", "--whole"]]
)
def test_bad_flags_are_usage_errors(run, file, flags):
    assert run(None, "edit", file, "change", *flags).code == 2


def test_no_change_is_said(run, file):
    done = run(answering("é\nx\n````"), "edit", file, "change", "--write", "--quiet")
    assert (done.code, done.out, "no change" in done.err) == (0, "", True)


def test_a_hard_link_is_kept(run, file):
    file.with_name("link").hardlink_to(file)
    run(answering("y\n````"), "edit", file, "change", "--write")
    assert file.with_name("link").read_text() == "y"
    assert len(list(file.parent.iterdir())) == 2


def test_undo_restores_the_bytes_and_loses_no_later_work(run, file, monkeypatch, tmp_path_factory):
    state = tmp_path_factory.mktemp("undo")
    monkeypatch.setattr("tokentree.cli.undo.folder", lambda: state)
    assert "nothing to undo" in run(None, "edit", file, "--undo").err
    file.write_bytes(b"\xe9\r\nx")
    run(answering("é\ny\n````"), "edit", file, "change", "--write", "--encoding", "cp1252")
    for expected in b"\xe9\r\nx", b"\xe9\r\ny":
        assert (run(None, "edit", file, "--undo").code, file.read_bytes()) == (0, expected)
    file.write_text("later work")
    assert (run(None, "edit", file, "--undo").code, file.read_text()) == (1, "later work")
    for expected in b"\xe9\r\nx", b"later work":
        assert (run(None, "edit", file, "--undo", "--force").code, file.read_bytes()) == (0, expected)
    next(state.iterdir()).write_text("{")
    assert "damaged" in run(None, "edit", file, "--undo").err


def test_a_file_in_another_script_s_encoding_needs_the_flag(run, file):
    file.write_bytes("Очень хороший товар\nx\n".encode("cp1251"))
    assert "--encoding" in run(None, "edit", file, "change", "--write").err
    run(answering("Очень хороший товар\nда\n````"), "edit", file, "change", "--write", "--encoding", "cp1251")
    assert file.read_bytes().decode("cp1251") == "Очень хороший товар\nда\n"


@pytest.mark.parametrize("obstacle", ["folder", "owner"])
def test_a_file_that_cannot_be_replaced_as_it_is_is_overwritten(run, file, monkeypatch, obstacle):
    def refuse(*_):
        raise PermissionError

    if obstacle == "folder":
        monkeypatch.setattr("os.access", lambda path, _: path != file.parent)
    elif os.geteuid():
        pytest.skip("only root can give a file away")
    else:
        os.chown(file, 12345, 12345)
        monkeypatch.setattr("os.chown", refuse)
    before = file.stat()
    assert run(answering("é\ny\n````"), "edit", file, "change", "--write").code == 0
    assert (file.read_text(), file.stat().st_ino, file.stat().st_uid) == ("é\ny", before.st_ino, before.st_uid)
    assert list(file.parent.iterdir()) == [file]


def test_patch_finds_a_file_whose_name_has_a_space(run, file, monkeypatch):
    monkeypatch.chdir(file.parent)
    file = file.rename(file.with_name("my notes.txt"))
    done = run(answering("é\ny\n````"), "edit", file.name, "change")
    subprocess.run(["patch", "--batch"], input=done.out.encode(), check=True, capture_output=True)
    assert file.read_text() == "é\ny"
