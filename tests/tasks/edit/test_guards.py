import pytest

import tokentree
from tests.tasks.edit.scripted import MEANT, SHOP, Scripted, in_turn, padding, swapping

TAIL = "\n\ndef two():\n    return 2\n"
CODE = "def one():\n    a = 1\n    b = 2\n    c = 3\n    d = 4\n    return a + b + c + d\n" + TAIL
NEW = CODE.replace("a = 1", "a = 9")
STEPS = "".join(f"  - name: Step {n}\n    run: make {n}\n" for n in range(60))
WORKFLOW = f"steps:\n  - name: Build source\n    run: make\n{STEPS}"
TSCONFIG = '{\n  // Strict.\n  "compilerOptions": {\n    "strict": true,\n  }\n}\n'


@pytest.mark.parametrize("hosted", [False, True])
@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (NEW.replace(TAIL, ""), "drops two"),
        (NEW.replace(TAIL, "# ... rest of the file unchanged ...\n"), "in place of the real lines"),
        (NEW.replace(TAIL, "# ... der Rest bleibt ...\n"), "in place of the real lines"),
        (CODE.replace("    b = 2\n    c = 3\n", "    ...\n"), "drops 2 lines"),
        (NEW.replace("b = 2", "b = (2"), "not valid python"),
        (NEW.replace("    b = 2", "      b = 2"), "not valid python"),
        (NEW.replace("b = 2", "b = limit"), "uses limit, which it neither defines nor imports"),
        ("def one():\n    pass\n" + TAIL, "drops 5 lines"),
        ("Here is the updated file:\n" + NEW, "not valid python"),
        (NEW + TAIL, "defines two twice"),
        ("", "drops one, two"),
    ],
)
def test_a_damaged_file_is_refused_unless_unchecked(answer, cause, hosted):
    model = Scripted(lambda _: answer, hosted=hosted)
    with pytest.raises(tokentree.EditError, match=cause) as caught:
        model.edit(CODE, "In one, start at 9.")
    assert len(model.prompts) == 2
    assert caught.value.text == answer == model.edit(CODE, "In one, start at 9.", check=False).text


@pytest.mark.parametrize("answer", [CODE.replace(TAIL, ""), "def one():\n    return 10\n" + TAIL])
def test_a_loss_stands_if_the_model_says_that_it_is_meant(answer):
    model = Scripted(lambda _: answer, MEANT)
    assert model.edit(CODE, "Lösche, was unnötig ist.").text == answer
    ((messages, *_),) = model.questions
    assert [message["role"] for message in messages] == ["user"]


@pytest.mark.parametrize("word", ["the body", "just that", "a short line", "the split", "all except one", "remove"])
def test_no_word_of_the_instruction_turns_a_guard_off(word):
    with pytest.raises(tokentree.EditError, match="drops 5 lines"):
        Scripted(lambda _: "def one():\n    print(1)\n").edit(CODE + padding(), f"In one, log {word}.")


@pytest.mark.parametrize(
    ("name", "text", "old", "new"),
    [
        ("a.js", "function f() {\n  return 1;\n}\n", "}\n", ""),
        ("a.go", "package a\nfunc f() {\n}\n", "()", "("),
        ("a.rb", "def f\n  1\nend\n", "end\n", "fin(\n"),
        ("a.json", '{"a": 1}\n', "1", "1,"),
        ("a.json", '{"a": 1}\n', "1", '1, "a": 2'),
        ("a.toml", "a = 1\n", "1", "one"),
        ("a.xml", "<a>\n<b/>\n</a>\n", "<b/>", "<b>"),
        ("a.md", "# Notes\n\n```sh\nmake\n```\n\nLast words.\n", "make\n```", "make\n~~~"),
        ("ci.yml", WORKFLOW, "Build source", "Build: source"),
        ("ci.yml", WORKFLOW, "run: make\n", "run: make\n    run: make all\n"),
        ("tsconfig.json", TSCONFIG, "  }\n", ""),
        ("settings.json", TSCONFIG, "  }\n", ""),
    ],
)
def test_other_languages_must_still_parse(name, text, old, new):
    with pytest.raises((tokentree.EditError, tokentree.IncompleteError)):
        Scripted(swapping(old, new), MEANT).edit(text, "Change Build source.", filename=name)


@pytest.mark.parametrize(
    ("name", "text", "old", "new"),
    [
        ("ci.yml", WORKFLOW, "Build source", '"Build: source"'),
        ("ci.yml", "a: !Ref b\nc: 1\n", "1", "2"),
        ("tsconfig.json", TSCONFIG, "true", "false"),
        ("a.py", "def f(:\n    return 1\n", "1", "2"),
    ],
)
def test_a_sound_change_passes(name, text, old, new):
    result = Scripted(swapping(old, new)).edit(text, "Change Build source.", filename=name)
    assert result.text == text.replace(old, new)


@pytest.mark.parametrize(
    ("name", "plain", "novel"),
    [
        ("a.tsx", "function f() {\n  return 1;\n}\n", "const G = () => <b>Tom & Jerry</b>;\n"),
        ("a.ts", "function f() {\n  return 1;\n}\n", 'export type * from "./b";\n'),
        ("a.py", "f = {\n    1: 2,\n}\n", "def g[T](x: T) -> T:\n    return x\n"),
        ("a.h", "int f(void) {\n  return 1;\n}\n", 'extern "C" {\nint g(void);\n}\n'),
    ],
)
def test_syntax_that_a_parser_lacks_can_be_added_and_hides_no_damage(name, plain, novel):
    model = Scripted(lambda text: novel + text)
    assert model.edit(plain, "Add it.", filename=name).text == novel + plain
    with pytest.raises(tokentree.EditError, match="is not valid"):
        Scripted(lambda text: text.removesuffix("}\n"), "Valid syntax").edit(novel + plain, "Do.", filename=name)


def test_the_model_judges_code_that_only_a_grammar_rejects():
    text, rewrite = "int f(void) {\n  return 1;\n}\n", swapping("int f", "int API CALL f")
    assert Scripted(rewrite, "Valid syntax").edit(text, "Export it.", filename="a.c").text == rewrite(text)
    with pytest.raises(tokentree.EditError, match="not valid c"):
        Scripted(rewrite).edit(text, "Export it.", filename="a.c")


def test_an_overload_is_no_duplicate():
    text = "from typing import overload\n@overload\ndef f(x: int): ...\ndef f(x):\n    return x\n"
    rewrite = swapping("def f(x):", "@overload\ndef f(x: str): ...\ndef f(x):")
    assert Scripted(rewrite).edit(text, "Take strings too.").text == rewrite(text)


def test_a_fault_goes_back_to_the_model_for_its_own_part_alone():
    answers = swapping("+", "-"), swapping("+", "- ("), swapping("+", "-")
    model = Scripted(in_turn(*answers), "filler_1 (", "filler_5 (")
    result = model.edit(SHOP, "In filler_1 and filler_5, subtract.")
    assert result.text == SHOP.replace("+ 1\n", "- 1\n").replace("+ 5\n", "- 5\n")
    assert [text.split("(")[0] for text in model.texts] == ["def filler_1", "def filler_5", "def filler_5"]
    assert "is not valid python" in model.prompts[-1][-2]["content"]


def test_long_paragraphs_count_by_their_length():
    paragraphs = [f"{word} " * 60 + "\n" for word in ("one", "two", "three")]
    with pytest.raises(tokentree.EditError, match="drops 2 lines"):
        Scripted(lambda _: paragraphs[0]).edit("".join(paragraphs), "Fix the grammar.")


def test_two_variables_may_not_become_one():
    text = (
        "def f(total, old_total):\n    return total\n\ndef g(a):\n    total = 1\n    b = 2\n    return total + b\n"
    )
    with pytest.raises(tokentree.EditError, match="renames b to total, which is in use"):
        Scripted(swapping("b", "total")).edit(text, "Call b total.")


@pytest.mark.parametrize(
    "spoil",
    [
        swapping("        # Tax comes last.\n", "", '        """The sum, with tax."""\n', ""),
        swapping("    # What the customer pays.\n", "", "(1 + TAX_RATE)\n", "(1 + TAX_RATE)  \n"),
        lambda text: f'{text}\n    def close(self):\n        print("Goodbye, come again")\n',
    ],
)
def test_what_the_answer_loses_or_repeats_beside_its_change_does_not_reach_the_file(spoil):
    model = Scripted(lambda text: spoil(text.replace("price", "cost")), "Shop.total")
    assert model.edit(SHOP, "In total, use the cost.").text == SHOP.replace("price", "cost")


def test_a_makefile_keeps_its_tabs():
    text = "".join(f"t{n}:\n\tcc -o t{n} t{n}.c\n\tstrip t{n}\n\n" for n in range(15))
    result = Scripted(swapping("\t", "    ", "strip t3", "strip -s t3")).edit(text, "Add -s.", filename="Makefile")
    assert result.text == text.replace("strip t3", "strip -s t3")


@pytest.mark.parametrize(
    ("name", "text", "old", "new"),
    [
        ("a.md", "One\nTwo\n", "One\n", "One\n\n"),
        ("a.md", "One\nTwo\n", "One\n", "One  \n"),
        ("a.py", "for x in 1, 2:\n    print(x)\nprint(0)\n", "\nprint(0)", "\n    print(0)"),
        ("a.py", 'print("a,b")\n', "a,b", "a, b"),
    ],
)
def test_a_change_of_whitespace_alone_is_made(name, text, old, new):
    assert Scripted(swapping(old, new)).edit(text, "Mend it.", filename=name).text == text.replace(old, new)
