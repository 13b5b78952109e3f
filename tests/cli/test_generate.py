import ast
import json
import subprocess
import sys

import pytest

from tests.engine.test_sections import QWEN, scripted
from tests.toy import BYTES, Toy, reciter, tokenizer
from tools import assets


def test_text_goes_to_stdout_and_statistics_to_stderr(run):
    toy = reciter("héllo ")
    done = run(toy, "generate", "--heal", "off", stdin=b"a\r\n Q")
    assert (done.code, done.out) == (0, "héllo ")
    assert "8 written" in done.err
    assert toy.spell(toy.runtime.seen[0]) == b"a\r\n Q"


def test_json_with_a_prediction_file(run, tmp_path):
    (tmp_path / "old").write_text("one\r\ntwo", encoding="utf-8-sig")
    done = run(reciter("one\ntwo"), "generate", "Q", "--prediction", tmp_path / "old", "--logprobs", 1, "-n", 2)
    result = json.loads(done.out)
    assert [one["text"] for one in result["alternatives"]] == ["one\ntwo"] * 2
    assert result["stats"]["accepted_tokens"] == 14
    assert result["logprobs"][0]["top"][0]["text"] == "o"


def test_colour_by_source(run, tmp_path):
    (tmp_path / "old").write_text("o")
    assert (
        run(reciter("on"), "generate", "Q", "--prediction", tmp_path / "old", "--color").out == "\x1b[32mo\x1b[0mn"
    )


@pytest.mark.parametrize(
    ("flag", "mode"), [("1", "last"), ("d1", "dynamic-once"), ("d", "dynamic"), ("r3", "rollback-3")]
)
def test_short_healing_modes(run, flag, mode):
    assert json.loads(run(reciter("x"), "generate", "Q", "--json", "--heal", flag).out)["heal"] == mode


@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        (["Q", "--top-p", 3], b"", "top_p"),
        (["Q", "--prediction", "nowhere"], b"", "cannot read nowhere"),
        ([], b"a\xff", "not utf-8 text at line 1"),
        ([], b"x" * 5000, "context holds"),
    ],
    ids=["option", "file", "encoding", "length"],
)
def test_errors_are_one_line(run, arguments, stdin, cause):
    done = run(reciter("x"), "generate", *arguments, stdin=stdin)
    assert (done.code, done.out, done.err.count("\n")) == (1, "", 1)
    assert cause in done.err


def test_help_imports_no_runtime():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tokentree", "--help"], capture_output=True, text=True
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "generate" in done.stdout
    assert "typer" in imported
    assert not imported & {"numpy", "torch", "transformers", "llama_cpp", "pydantic"}


def test_a_real_run_writes_nothing_but_its_result():
    model = assets.gguf(assets.SMALL)
    command = [
        sys.executable,
        "-m",
        "tokentree",
        "generate",
        "-q",
        "-m",
        model,
        "--max-tokens",
        "1",
        "import nump",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "y", "")


def test_constraint_flags(run, tmp_path):
    toy = Toy(words=tokenizer(BYTES))
    (tmp_path / "schema.json").write_text('{"const": {"a": 1}, "titel": "x"}', encoding="utf-8-sig")
    (tmp_path / "g.gbnf").write_text('root ::= "é" "b"')
    with pytest.warns(UserWarning, match="titel"):
        done = run(toy, "generate", "Q", "--schema", tmp_path / "schema.json", "--json")
    assert json.loads(done.out)["value"] == {"a": 1}
    for flags in ("--grammar", tmp_path / "g.gbnf"), ("--regex", "éb"), ("--choice", "éb"):
        assert run(toy, "generate", "Q", *flags).out == "éb"


def test_the_beam_tree(run):
    toy = Toy()
    flags = "generate", "ab", "--beams", 3, "--max-tokens", 5, "--early-stopping", "true", "--tree"
    tree, _, text = run(toy, *flags).out.partition("--- 1 (score ")
    kept = [ast.literal_eval(line[2:].rpartition(" ")[0]) for line in tree.splitlines() if "pruned" not in line]
    best = toy.generate("ab", beams=3, max_tokens=5, early_stopping=True)
    assert "(pruned)" in tree
    assert ("".join(kept), text) == (best.text, f"{best.score:.3f}) ---\n{best.text}\n")
    assert run(toy, *flags, "--color").out.count("\x1b[2m") == tree.count("(pruned)")


def test_reasoning_goes_to_stderr_or_into_the_json(run):
    toy = scripted(QWEN, "Hm\x1b</think>\n\nSeven.")
    flags = "generate", "Q", "--chat", "--think", 20
    done = run(toy, *flags)
    assert (done.out, done.err.splitlines()[0]) == ("Seven.", "Hm\\x1b")
    assert run(toy, *flags, "-q").err == ""
    assert "Hm" in run(toy, *flags, "-n", 2).err
    result = json.loads(run(toy, *flags, "--json").out)
    assert (result["reasoning"], result["text"]) == ("Hm\x1b", "Seven.")
