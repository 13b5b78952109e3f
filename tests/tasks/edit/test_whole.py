import pytest

import tokentree
from tests.toy import reciter

FENCED = "# Use\n\n```sh\nmake\n```\n\n````md\n```\n````\n"


def answering(reply, opening="````"):
    return reciter(reply, after=f"<s>a\n{opening}\n")


@pytest.mark.parametrize(
    ("old", "expected"),
    [
        ("x\ny\n", "x\nz\ny\n"),
        ("x\ny", "x\nz\ny"),
        ("\ufeffx\r\ny\r\n", "\ufeffx\r\nz\r\ny\r\n"),
        ("x\ry\r", "x\rz\ry\r"),
        ("x\r\nw\ny\n", "x\r\nz\ny\n"),
        ("", "x\nz\ny\n"),
    ],
)
def test_the_files_conventions_are_kept(old, expected):
    assert answering("x\nz\ny\n````\nI added z.").edit(old, "add z", heal="off").text == expected


def test_fences_and_special_tokens_in_the_file_survive():
    toy = answering(FENCED + "`````", "`````")
    result = toy.edit(FENCED + "</s>\n", "drop the last line", filename="a.txt", heal="off")
    assert result.text == FENCED
    assert result.stats.accepted_tokens > len(result.tokens) / 2
    assert toy.runtime.seen[0].count(1) == 1


def test_an_edit_may_add_fences():
    assert answering("x\n```\ny\n```\n````").edit("x\n", "add an example", heal="off").text == "x\n```\ny\n```\n"


def test_a_shorter_closing_fence_is_understood():
    assert answering("z\n```").edit("x\n", "change", heal="off").text == "z\n"


@pytest.mark.parametrize(("reply", "limit"), [("x\ny\nz\n````", 3), ("x\n", None), ("x\n```\nDone!", None)])
def test_an_answer_without_its_end_raises(reply, limit):
    with pytest.raises(tokentree.IncompleteError) as caught:
        answering(reply).edit("x\ny\n", "change", max_tokens=limit, heal="off")
    assert caught.value.text.startswith("x\n")


@pytest.mark.parametrize("old", ["x\ny\n", "<code>x</code>\ny\n"])
def test_a_snippet_uses_the_fast_apply_prompt(old):
    toy = answering(f"{old}z\n</code>", "<code>")
    assert toy.edit(old, snippet="// ... existing code ...\nz", heal="off").text == f"{old}z\n"
    assert f"<code>\n{old}</code>\n\n<edit>\n// ... existing code ...\nz\n</edit>".encode() in toy.spell(
        toy.runtime.seen[0]
    )


def test_bad_edits_fail_before_any_work():
    toy = answering("x")
    for arguments, options, cause in [
        (("x" * 3000, "change"), {"scope": "whole"}, "fit in the context twice"),
        (("x", " "), {}, "say what to change"),
        (("x", "change"), {"stop": "x"}, "cannot take stop"),
        ((b"x", "change"), {}, "must be a string"),
    ]:
        with pytest.raises(tokentree.InputError, match=cause):
            toy.edit(*arguments, **options)
    assert not toy.runtime.passes
