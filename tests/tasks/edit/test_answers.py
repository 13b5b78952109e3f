import pytest

import tokentree
from tests.tasks.edit.scripted import SHOP, Scripted, in_turn
from tests.toy import BYTES, reciter, tokenizer
from tokentree.tasks.edit.losses import is_elision

CODE = "def one():\n    a = 1\n    b = 2\n    return a + b\n\n\ndef two():\n    return 2\n"
NOTES = "# Notes\n\nFirst words.\n\n```sh\nmake\n```\n\nLast words.\n"
CHANGES = [(CODE, CODE.replace("a = 1", "a = 9")), (NOTES, NOTES.replace("First", "Opening"))]


def block(old, new):
    return f"<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n"


@pytest.mark.parametrize(("old", "new"), [*CHANGES, ("x = 1\n", "x = 2\n")])
@pytest.mark.parametrize(
    "ending",
    [
        "",
        "```",
        "```\n```",
        "```\n````",
        "```\nUse it so:\n```python\none()\n```\n",
        "```\nSo:\n```\none()\n```",
        "```\n\nSo:\n````\none()\n````",
    ],
)
def test_however_the_answer_ends_the_file_alone_is_taken(old, new, ending):
    assert Scripted(lambda _: new + ending, raw=True).edit(old, "Change it.").text == new


@pytest.mark.parametrize(("old", "new"), CHANGES)
@pytest.mark.parametrize(
    "form",
    [
        "{new}",
        "````\n{new}````",
        "```text\n{new}```",
        "Change this:\n```\na = 9\n```\nThe file:\n````\n{new}````\nDone.",
        "Change this:\n```python\na = 9\n```\nThe file:\n```python\n{new}```\nDone.",
        "````\n{new}````\nRun it:\n```sh\npython a.py\n```",
        "Before:\n````\n{old}````\nAfter:\n````\n{new}````",
        "<think>\n```\nhm\n```\n</think>\n````\n{new}````",
    ],
)
def test_a_hosted_answer_gives_the_file(old, new, form):
    model = Scripted(lambda _: form.format(old=old, new=new), raw=True, hosted=True)
    assert model.edit(old, "Change it.").text == new


def test_a_hosted_model_sees_a_long_file_whole_and_may_answer_in_blocks():
    text = SHOP + "# A remark.\n" * 100
    answer = block("TAX_RATE = 0.2", "TAX_RATE = 0.3") + block("    return value + 7", "    return 7")
    model = Scripted(lambda _: f"Two changes:\n```\n{answer}```", raw=True, hosted=True)
    assert model.edit(text, "Change it.").text == text.replace("0.2", "0.3").replace("value + 7\n", "7\n")
    assert model.texts == [text]
    assert "<<<<<<< SEARCH" in model.prompts[0][-1]["content"]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (block("    c = 3", "    c = 4"), "0 times"),
        (block("", "") + block("    b = 2", "    b = 3").partition(">")[0], "does not end"),
    ],
)
def test_a_block_that_does_not_apply_goes_back_and_no_other_is_kept(bad, cause):
    good = block("    a = 1", "    a = 9")
    with pytest.raises(tokentree.EditError, match=cause):
        Scripted(lambda _: good + bad, raw=True, hosted=True).edit(CODE, "Change it.")
    model = Scripted(in_turn(lambda _: good + bad, lambda _: good), raw=True, hosted=True)
    assert model.edit(CODE, "Change it.").text == CODE.replace("a = 1", "a = 9")


@pytest.mark.parametrize("line", ["# ...", "// ... existing code ...", "  /* … */", "[... the rest ...]", "..."])
def test_elisions(line):
    assert is_elision(line)


@pytest.mark.parametrize("line", ["# The rest.", "x[...] = 1", "...rest,", "(...args) => 1", "[...items, 1]"])
def test_lines_that_only_look_like_elisions(line):
    assert not is_elision(line)


def test_a_template_that_drops_the_system_message_loses_nothing():
    words = tokenizer(BYTES)
    words.template = (
        "{% for m in messages if m.role != 'system' %}<s>{{ m.role[0] }}\n{{ m.content }}</s>{% endfor %}"
    )
    toy = reciter("y\n</code>", after="<s>a\n<code>\n", words=words)
    assert toy.edit("x\n", "Keep it short.", snippet="y", heal="off").text == "y\n"
    assert b"Keep it short." in toy.spell(toy.runtime.seen[0])
    assert b"You merge" in toy.spell(toy.runtime.seen[0])
