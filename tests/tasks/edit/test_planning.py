"""Renames, deletions and moves, which the model orders and does not write."""

import ast
import random
import re

import pytest

import tokentree
from tests.tasks.edit.scripted import SHOP, Scripted, padding, renaming, swapping
from tokentree import Choice, Stats

PAD = padding()
FETCH = """from adapters import Adapter


def fetch(«max_retries», cfg):
    return Adapter(max_retries=«max_retries»), cfg["max_retries"], cfg.max_retries


fetch(«max_retries»=1, cfg={})
"""
SHADOWED = """«size» = 1


def own(size):
    return size


def shared(items, limit=«size»):
    global «size»
    «size» += 1
    return [«size» for _ in items], lambda size: size, f"size {«size»}"
"""
MEMBER = """class Box:
    def __init__(self, depth):
        self.«depth» = depth

    def volume(self):
        return self.«depth» ** 3
"""
SCRIPT = """function f(«n») {
  const o = { n: «n» };
  return o.n + «n» + "n";
}
function g(n) {
  return n;
}
"""


def unmarked(text, new=None):
    return re.sub("«(.*?)»", new or r"\1", text)


def deleting(*labels):
    return "What does it ask for => Delete a whole", *(f"Delete the whole of `{label}`" for label in labels)


def moving(option):
    return "What does it ask for => Move a function", option


@pytest.mark.parametrize(
    ("text", "name", "where"),
    [
        (FETCH + PAD, "a.py", "fetch"),
        (SHADOWED + PAD, "a.py", "the top level"),
        (MEMBER + PAD, "a.py", "Box"),
        (SCRIPT + "work();\n" * 400, "a.js", "f"),
    ],
    ids=lambda value: value[:16],
)
def test_a_rename_follows_scopes(text, name, where):
    old = re.search("«(.*?)»", text)[1]
    model = Scripted(None, *renaming(old, "other", f"only in {where}"))
    result = model.edit(unmarked(text), f"In {where}, rename {old} to other.", filename=name)
    assert result.text == unmarked(text, "other")


@pytest.mark.parametrize("seed", range(10))
def test_a_renamed_program_computes_the_same(seed):
    draw, names = random.Random(seed), ["left", "right", "total"]

    def value():
        one, other = draw.choices(names, k=2)
        forms = "{0} + {1}", "dict({0}={1})['{0}']", "(lambda {0}: {0} * 2)({1})", "sum({0} for {0} in [{1}, 1])"
        return draw.choice(forms).format(one, other)

    text = "".join(f"{name} = {number}\n" for number, name in enumerate(names, 2))
    for number, name in enumerate(draw.choices(names, k=6)):
        text += f"def f{number}({name}={value()}):\n    {name} += {value()}\n    return {value()}\n"
        text += f"results.append((f{number}(), f{number}({name}={value()})))\n"
    text = f"results = []\n{text}{PAD}"
    new = Scripted(None, *renaming("total", "amount")).edit(text, "Rename total to amount.", filename="a.py").text
    before, after = {}, {}
    exec(text, before)
    exec(new, after)
    assert (after["results"], after["amount"]) == (before["results"], before["total"])
    assert "total" not in {node.id for node in ast.walk(ast.parse(new)) if isinstance(node, ast.Name)}


def test_a_rename_that_scopes_cannot_settle_is_written_by_the_model():
    text = f"{SHOP}\n\ndef leave(place):\n    place.close()\n"
    model = Scripted(swapping("close", "shut"), *renaming("close", "shut"))
    assert model.edit(text, "Rename close to shut.").text == text.replace("close", "shut")
    assert all("close" in piece for piece in model.texts)
    assert model.texts


@pytest.mark.parametrize(
    ("text", "old", "new", "cause"),
    [
        ("def f():\n    old_total, total = 1, 2\n    return old_total + total\n", "old_total", "total", "in use"),
        ("total = 1\ndef f(old_total):\n    return old_total + total\n", "old_total", "total", "in use"),
        ("", "filler_1", "filler_2", "defines filler_2 twice"),
    ],
)
def test_a_rename_may_not_collide(text, old, new, cause):
    with pytest.raises(tokentree.EditError, match=cause):
        Scripted(None, *renaming(old, new)).edit(text + PAD, f"Rename {old} to {new}.")


@pytest.mark.parametrize(
    ("instruction", "label", "gone"),
    [
        (
            "Lösche die Funktion round_cents.",
            "round_cents",
            "def round_cents(amount):\n    return round(amount, 2)\n\n\n",
        ),
        ("删除Shop的close。", "Shop.close", '\n    def close(self):\n        print("Goodbye, come again")\n'),
    ],
)
def test_a_deletion_in_any_language(instruction, label, gone):
    assert Scripted(None, *deleting(label)).edit(SHOP, instruction).text == SHOP.replace(gone, "")


def test_without_a_clear_margin_nothing_is_deleted():
    class Unsure(Scripted):
        def choose_many(self, prompts, options, **settings):
            if "What exactly" not in prompts[0][-1]["content"]:
                return super().choose_many(prompts, options, **settings)
            return [Choice(options[0], {options[0]: 0.6, options[-1]: 0.4}, Stats())]

    assert Unsure(lambda text: text, *deleting("round_cents")).edit(SHOP, "Trim round_cents.").text == SHOP


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", f"def price():\n    return 1\n\n\nprint(price())\n{PAD}"),
        ("a.py", f"class A:\n    def price(self):\n        return 1\n\n    b = 1\n\n\nA().price()\n{PAD}"),
        ("a.js", "function price() {\n  return 1;\n}\nprice();\n" + "work();\n" * 400),
    ],
    ids=["function", "method", "script"],
)
def test_what_is_still_called_is_not_deleted(name, text):
    model = Scripted(lambda text: text, *deleting("price", "A.price"))
    with pytest.raises(tokentree.EditError, match="uses price"):
        model.edit(text, "Delete price.", filename=name)
    assert "return 1" not in model.edit(text, "Delete price.", filename=name, check=False).text


def test_a_deletion_takes_no_neighbour_on_the_same_line():
    text = "function first() {} function second() {}\n" + "work();\n" * 400
    assert Scripted(lambda text: text, *deleting("first")).edit(text, "Remove first.", filename="a.js").text == text


def test_a_deletion_takes_the_setter_too_and_leaves_the_shebang():
    getter = "    @property\n    def size(self):\n        return 1\n\n"
    setter = "    @size.setter\n    def size(self, value):\n        pass\n\n"
    first = "def first():\n    pass\n\n\n"
    text = f"#!/usr/bin/env python\n{first}class A:\n    a = 1\n\n{getter}{setter}    b = 2\n{PAD}"
    assert Scripted(None, *deleting("A.size")).edit(text, "Delete size.").text == text.replace(getter + setter, "")
    assert Scripted(None, *deleting("first")).edit(text, "Delete first.").text == text.replace(first, "")


@pytest.mark.parametrize(
    ("head", "value", "signature"),
    [
        ("def twice(self, x):", "2 * x", "def twice(x):"),
        ("def twice(self, x):", "self.factor * x", "def twice(self, x):"),
        ("@staticmethod\n    def twice(x):", "2 * x", "def twice(x):"),
        ("@classmethod\n    def twice(cls, x):", "cls.factor * x", "def twice(cls, x):"),
    ],
)
def test_a_method_moves_to_the_top_level_and_the_program_runs_as_before(head, value, signature):
    method = f'    {head}\n        note = """a\n        b"""\n        return note, {value}\n'
    text = f"class A:\n    factor = 2\n\n{method}\n    def run(self):\n        return self.twice(4)\n{PAD}"
    new = Scripted(None, *moving("Move `A.twice` to the top")).edit(text, "Take twice out of A.").text
    names = {}
    exec(new, names)
    assert new.startswith(signature)
    assert (names["A"]().run(), hasattr(names["A"], "twice")) == (("a\n        b", 8), False)


def test_a_function_moves_beside_another():
    function = "def filler_1(value):\n    return value + 1\n\n\n"
    result = Scripted(None, *moving("Move `filler_1` after `filler_9`")).edit(SHOP, "Put filler_1 below filler_9.")
    assert result.text == SHOP.replace(function, "").replace("def filler_10(", f"{function}def filler_10(")


def test_a_step_may_be_followed_by_writing():
    says = *renaming("TAX_RATE", "VAT"), "It also asks", "Which part => VAT = 0.2"
    result = Scripted(swapping("0.2", "0.25"), *says).edit(SHOP, "Rename TAX_RATE to VAT, and make it 0.25.")
    assert result.text == SHOP.replace("TAX_RATE", "VAT").replace("0.2", "0.25")


@pytest.mark.parametrize(("where", "count"), [("`value + 59`", 1), ("Each function", 65), ("Any of them", 69)])
def test_a_change_is_repeated(where, count):
    model = Scripted(swapping("value + 59", "59 + value"), "Repeat a change", f"Which parts => {where}")
    assert model.edit(SHOP, "Swap `value + 59` everywhere.").text == SHOP.replace("value + 59", "59 + value")
    assert len(model.texts) >= count > len(model.texts) - 3


@pytest.mark.parametrize(
    ("old", "says", "replaced"),
    [("come again", [], True), ("value + 1", [], True), ("item", [], False), ("item", ["Repeat a"], True)],
)
def test_quoted_text_is_replaced_if_it_is_there_once_or_is_to_change_everywhere(old, says, replaced):
    model = Scripted(lambda text: text, *says, "What exactly => Replace `")
    result = model.edit(SHOP, f"Ersetze „{old}“ durch „value“.")
    assert result.text == (re.sub(rf"\b{re.escape(old)}\b", "value", SHOP) if replaced else SHOP)
    assert bool(model.texts) != replaced


@pytest.mark.parametrize(
    ("line", "old"),
    [
        ("«café», cafés", "café"),
        ("«caf», café", "caf"),
        ("«кот», котёл", "кот"),
        ("在«旧版»中", "旧版"),
        ("在«v1»中", "v1"),
    ],
)
def test_quoted_text_is_replaced_as_a_whole_word_in_any_script(line, old):
    text, model = f"# {line}\n{SHOP}", Scripted(None, "What exactly => Replace `")
    assert model.edit(unmarked(text), f"Replace `{old}` with `new`.").text == unmarked(text, "new")


def test_a_replacement_that_would_break_the_file_is_left_to_the_model():
    text = "- name: Build source\n" + "- name: Another step\n" * 150
    model = Scripted(swapping("Build source", '"Build: source"'), "What exactly => Replace `")
    result = model.edit(text, "Replace `Build source` with `Build: source`.", filename="ci.yml")
    assert result.text == text.replace("Build source", '"Build: source"')
