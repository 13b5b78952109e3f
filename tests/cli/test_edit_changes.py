"""`edit --write` as one change: several files, `--test`, and `--undo`."""

import base64
import hashlib
import json
import os
import shlex
import sys
from pathlib import Path

import pytest

from tests.tasks.edit.scripted import Scripted, in_turn, swapping

OLD = ["x = 1\n", "y = 1\n"]
BOTH = "a.py: ", "b.py: "


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [tmp_path / "a.py", tmp_path / "b.py"]
    for path, text in zip(paths, OLD, strict=True):
        path.write_text(text)
    return lambda: [path.read_text() for path in paths]


@pytest.fixture
def edit(run):
    def edit(rewrite, *flags, **more):
        return run(
            Scripted(rewrite, *BOTH), "edit", "a.py", "b.py", "-i", "Change both.", "--write", *flags, **more
        )

    return edit


def python(code):
    return shlex.join([sys.executable, "-c", code])


def test_files_are_written_and_undone_together(run, edit, files):
    assert (edit(swapping("1", "2")).code, files()) == (0, ["x = 2\n", "y = 2\n"])
    assert (run(None, "edit", "b.py", "--undo").code, files()) == (0, OLD)
    assert (run(None, "edit", "a.py", "b.py", "--undo").code, files()) == (0, ["x = 2\n", "y = 2\n"])


def test_later_work_in_one_file_stops_the_undo_of_all(run, edit, files, tmp_path):
    edit(swapping("1", "2"))
    (tmp_path / "b.py").write_text("later\n")
    done = run(None, "edit", "a.py", "--undo")
    assert (done.code, "b.py has changed" in done.err, files()) == (1, True, ["x = 2\n", "later\n"])


def test_a_fault_in_one_file_leaves_all_as_they_were(edit, files):
    done = edit(swapping("x = 1", "x = 2", "y = 1", "y = ("))
    assert (done.code, "of b.py is not valid" in done.err, files()) == (1, True, OLD)


def test_a_failed_write_takes_back_the_others(run, edit, files, monkeypatch):
    def replace(source, target, real=os.replace):
        if str(target).endswith("b.py"):
            raise OSError(28, "No space left on device")
        real(source, target)

    monkeypatch.setattr("os.replace", replace)
    done = edit(swapping("1", "2"))
    assert (done.code, "No space left" in done.err, files()) == (1, True, OLD)
    assert "nothing to undo" in run(None, "edit", "a.py", "--undo").err


def test_a_file_that_cannot_be_put_back_keeps_its_copy(run, edit, files):
    done = edit(swapping("1", "2"), "--test", "rm a.py; mkdir a.py; exit 1")
    assert (done.code, "Is a directory" in done.err) == (1, True)
    os.rmdir("a.py")
    Path("a.py").write_text("x = 2\n")
    assert (run(None, "edit", "a.py", "--undo").code, files()) == (0, OLD)


@pytest.mark.filterwarnings("ignore:no copy can be kept")
def test_without_a_copy_to_undo_nothing_is_written_unless_forced(run, edit, files):
    variables = {"XDG_STATE_HOME": os.path.abspath("a.py")}
    done = edit(swapping("1", "2"), variables=variables)
    assert (done.code, "no copy can be kept" in done.err, files()) == (1, True, OLD)
    assert (edit(swapping("1", "2"), "--force", variables=variables).code, files()[0]) == (0, "x = 2\n")
    assert "nothing to undo" in run(None, "edit", "a.py", "--undo", variables=variables).err


def test_a_record_of_version_1_is_undone(run, files, tmp_path):
    path, folder = (tmp_path / "a.py").resolve(), tmp_path / "state/tokentree/undo"
    record = {"version": 1, "path": str(path), "written": hashlib.sha256(b"x = 1\n").hexdigest()}
    folder.mkdir(parents=True)
    (folder / f"{hashlib.sha256(bytes(path)).hexdigest()}.json").write_text(
        json.dumps(record | {"old": base64.b64encode(b"x = 0\n").decode()})
    )
    done = run(None, "edit", "a.py", "--undo", variables={"XDG_STATE_HOME": str(tmp_path / "state")})
    assert (done.code, files()) == (0, ["x = 0\n", "y = 1\n"])


def test_the_commands_complaint_reaches_the_model_and_one_undo_takes_all_back(run, files):
    model = Scripted(in_turn(swapping("1", "2"), swapping("1", "3")))
    command = python("import a; assert a.x == 3, f'x is {a.x}'")
    done = run(model, "edit", "a.py", "Make it 3.", "--write", "--test", command)
    assert (done.code, files()[0], "+x = 3" in done.out) == (0, "x = 3\n", True)
    assert "x is 2" in model.prompts[1][-2]["content"]
    assert (run(None, "edit", "a.py", "--undo").code, files()) == (0, OLD)


@pytest.mark.parametrize(
    ("command", "code", "cause"),
    [
        (python("raise SystemExit('never right')"), 1, "never right"),
        ("no-such-command-here", 1, "could not be run"),
        (f"kill -INT {os.getpid()}; sleep 60", 130, ""),
        (f"kill -TERM {os.getpid()}; sleep 60", 143, ""),
    ],
    ids=["fails", "missing", "interrupted", "terminated"],
)
def test_a_test_that_does_not_pass_leaves_the_files_as_they_were(run, edit, files, ctrl_c, command, code, cause):
    done = edit(swapping("1", "2"), "--test", command)
    assert (done.code, cause in done.err, files()) == (code, True, OLD)
    assert "nothing to undo" in run(None, "edit", "a.py", "--undo").err


def test_what_is_saved_during_a_failing_test_is_not_lost(run, edit, files):
    assert (edit(swapping("1", "2"), "--test", "echo mine > b.py; exit 1").code, files()) == (1, OLD)
    assert (run(None, "edit", "b.py", "--undo").code, files()) == (0, ["x = 1\n", "mine\n"])


def test_a_test_needs_write(run, files):
    assert run(None, "edit", "a.py", "Change it.", "--test", "true").code == 2
