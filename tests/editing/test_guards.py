import pytest

import tokentree
from tests.editing.scripted import SHOP, Scripted, replacing
from tests.toy import BYTES, reciter, tokenizer
from tokentree.editing.guards import is_elision

TAIL = "\n\ndef two():\n    return 2\n"
CODE = "def one():\n    a = 1\n    b = 2\n    c = 3\n    d = 4\n    return a + b + c + d\n" + TAIL
NEW = CODE.replace("a = 1", "a = 9")
NOTES = "# Notes\n\nFirst words.\n\n```sh\nmake\n```\n\nLast words.\n"


@pytest.mark.parametrize("hosted", [False, True])
@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (NEW.replace(TAIL, ""), "drops two"),
        (NEW.replace(TAIL, "# ... rest of the file unchanged ...\n"), "in place of the real lines"),
        (CODE.replace("    b = 2\n    c = 3\n", "    ...\n"), "in place of the real lines"),
        (NEW.replace("b = 2", "b = (2"), "not valid python"),
        (NEW.replace("    b = 2", "      b = 2"), "not valid python"),
        ("def one():\n    pass\n" + TAIL, "drops most of"),
        ("Here is the updated file:\n" + NEW, "remark"),
        (NEW + TAIL, "defines two twice"),
        ("", "empty file"),
    ],
)
def test_a_damaged_file_is_refused_unless_unchecked(answer, cause, hosted):
    model = Scripted(lambda _: answer, hosted=hosted)
    with pytest.raises(tokentree.EditError, match=cause) as caught:
        model.edit(CODE, "In one, start at 9.")
    assert len(model.requests) == 2
    assert caught.value.text == answer == model.edit(CODE, "In one, start at 9.", check=False).text


@pytest.mark.parametrize(
    ("instruction", "answer"),
    [
        ("Remove two.", CODE.replace(TAIL, "")),
        ("Delete the unused function.", CODE.replace(TAIL, "")),
        ("Rename two to deux.", CODE.replace("two", "deux")),
        ("Simplify one.", "def one():\n    return 10\n" + TAIL),
        ('Add the comment "rest of the code" to two.', CODE + "    # rest of the code\n"),
    ],
)
def test_what_was_asked_for_is_accepted(instruction, answer):
    assert Scripted(lambda _: answer).edit(CODE, instruction).text == answer


@pytest.mark.parametrize("instruction", ["Remove b from one.", "Remove the unused import.", "Rename one to uno."])
def test_asking_to_remove_one_thing_does_not_excuse_another(instruction):
    with pytest.raises(tokentree.EditError, match="drops two"):
        Scripted(lambda _: CODE.replace(TAIL, "")).edit(CODE, instruction)


@pytest.mark.parametrize(
    ("name", "text", "old", "new"),
    [
        ("a.js", "function f() {\n  return 1;\n}\n", "}\n", ""),
        ("a.go", "package a\nfunc f() {\n}\n", "()", "("),
        ("a.json", '{"a": 1}\n', "1", "1,"),
        ("a.toml", "a = 1\n", "1", "one"),
        ("a.md", NOTES, "make\n```", "make\n~~~"),
    ],
)
def test_other_languages_must_still_parse(name, text, old, new):
    with pytest.raises((tokentree.EditError, tokentree.IncompleteError)):
        replacing(old, new).edit(text, "Change it.", filename=name)


def test_a_file_that_did_not_parse_can_be_edited():
    assert replacing("1", "2").edit("def f(:\n    return 1\n", "Make it 2.", filename="a.py").changes


def test_a_rename_may_not_collide():
    with pytest.raises(tokentree.EditError, match="defines filler_2 twice"):
        Scripted().edit(SHOP, "Rename filler_1 to filler_2.")


def test_only_the_faulty_place_is_tried_again():
    answers = iter(["def filler_2(value:\n", "def filler_2(value):\n    return value - 2\n"])
    model = Scripted(lambda text: next(answers) if "filler_2" in text else text.replace("+", "-"))
    result = model.edit(SHOP, "In filler_1, filler_2 and filler_3, subtract.")
    assert (len(result.changes), model.batches) == (3, [3, 1])
    assert "is not valid python" in model.requests[-1]


@pytest.mark.parametrize("last", ["unrelated = 1\n", "net = sum(item.price for item in self.items)\n"])
def test_a_last_try_that_is_no_edit_does_not_hide_the_fault(last):
    model = Scripted(
        lambda text: "x = 1\n" if "def" in text else last,
        pick=lambda _, lines: next(one for one in lines if "price" in one),
    )
    with pytest.raises(tokentree.EditError, match=r"Shop\.total drops"):
        model.edit(SHOP, "In total, take the cost.")


def test_long_paragraphs_count_by_their_length():
    paragraphs = [f"{word} " * 60 + "\n" for word in ("one", "two", "three")]
    with pytest.raises(tokentree.EditError, match="drops most of the text"):
        Scripted(lambda _: paragraphs[0]).edit("".join(paragraphs), "Fix the grammar.")


def test_a_name_that_is_removed_but_still_used_is_said_and_not_imported():
    with pytest.warns(UserWarning, match="removes TAX_RATE, which the file still uses"):
        assert Scripted().edit(SHOP, "Remove TAX_RATE.").text == SHOP.replace("\nTAX_RATE = 0.2\n", "")


def test_the_last_try_is_one_statement():
    def rewrite(text):
        return "# ... existing code ...\n" if "def" in text else text.replace("price", "cost")

    model = Scripted(rewrite, pick=lambda _, lines: next(line for line in lines if "price" in line))
    assert model.edit(SHOP, "In total, use the cost.").text == SHOP.replace("price", "cost")
    assert "... existing code" in model.options[1]["banned"]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: text.replace("    # Tax comes last.\n", "").replace('    """The sum, with tax."""\n', ""),
        lambda text: text.replace("\n\n", "\n").replace("# What the customer pays.\n", ""),
        lambda text: "".join(f"    {line}" for line in text.splitlines(keepends=True)),
        lambda text: "class Shop:\n" + "".join(f"    {line}" for line in text.splitlines(keepends=True)),
        lambda text: f"{text}\n# Example usage:\nprint(Shop([]).total)\n",
        lambda text: f'{text}\ndef close(self):\n    print("Goodbye, come again")\n',
    ],
)
def test_a_models_habits_do_not_reach_the_file(spoil):
    model = Scripted(lambda text: spoil(text.replace("price", "cost")))
    assert model.edit(SHOP, "In total, use the cost.").text == SHOP.replace("price", "cost")


@pytest.mark.parametrize("summary", ['    """Round."""\n', '    """Other\n    words."""\n', ""])
def test_a_long_docstring_is_not_shown_and_comes_back(summary):
    docstring = '    """Round.\n\n' + "    More about it.\n" * 5 + '    """\n'
    text = SHOP.replace("(amount):\n", f"(amount):\n{docstring}")
    model = replacing('    """Round."""\n', summary, "2)", "3)")
    assert model.edit(text, "In round_cents, keep three digits.").text == text.replace("amount, 2", "amount, 3")
    assert "More about it" not in model.requests[0]
    model.edit(text, "Fix the docstring of round_cents.")
    assert "More about it" in model.requests[-1]


@pytest.mark.parametrize(
    "line",
    [
        "# ...",
        "// ... existing code ...",
        "  /* rest of the function */",
        "<!-- remaining sections unchanged -->",
        "# (other methods remain the same)",
        "[... rest of the document ...]",
        "# Rest of the code remains unchanged",
    ],
)
def test_elisions(line):
    assert is_elision(line)


@pytest.mark.parametrize(
    "line",
    [
        "# Read the rest of the header first.",
        "x[...] = 1",
        "...rest,",
        "(...args) => 1",
        "[...items, 1]",
        "[...items].sort()",
        "# Keep the order unchanged.",
    ],
)
def test_lines_that_only_look_like_elisions(line):
    assert not is_elision(line)


@pytest.mark.parametrize(
    ("old", "new"), [(CODE, NEW), (NOTES, NOTES.replace("First", "Opening")), ("x = 1\n", "x = 2\n")]
)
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


@pytest.mark.parametrize(("old", "new"), [(CODE, NEW), (NOTES, NOTES.replace("First", "Opening"))])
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


def test_a_template_that_drops_the_system_message_loses_nothing():
    words = tokenizer(BYTES)
    words.template = (
        "{% for m in messages if m.role != 'system' %}<s>{{ m.role[0] }}\n{{ m.content }}</s>{% endfor %}"
    )
    toy = reciter("y\n</code>", after="<s>a\n<code>\n", words=words)
    assert toy.edit("x\n", "Keep it short.", snippet="y", heal="off").text == "y\n"
    assert b"Keep it short." in toy.spell(toy.runtime.seen[0])
    assert b"You merge" in toy.spell(toy.runtime.seen[0])


def test_a_method_keeps_the_comma_after_it():
    text = (
        "const a = {\n" + "".join(f"  f_{n}: function () {{\n    return {n};\n  }},\n" for n in range(15)) + "};\n"
    )
    model = replacing("return 3", "return 4", "},", "};")
    assert model.edit(text, "In f_3, return 4.", filename="a.js").text == text.replace("return 3", "return 4")


def test_each_of_several_named_variables_gets_only_its_own_rewrite():
    text = f"{SHOP}\n\nLIMIT = 1\n"
    result = Scripted(lambda _: "TAX_RATE = 0.3\nLIMIT = 2\n").edit(text, "Set TAX_RATE to 0.3 and LIMIT to 2.")
    assert result.text == text.replace("0.2", "0.3").replace("LIMIT = 1", "LIMIT = 2")


def test_each_of_several_named_functions_gets_only_its_own_rewrite():
    both = "def filler_1(value):\n    return value - 1\n\ndef filler_2(value):\n    return value - 2\n"
    result = Scripted(lambda _: both).edit(SHOP, "In filler_1 and filler_2, subtract.")
    assert result.text == SHOP.replace("value + 1\n", "value - 1\n").replace("value + 2\n", "value - 2\n")
