import re

import pytest

import tokentree
from tests.editing.scripted import SHOP, Scripted, padding, replacing

GUIDE = "# Guide\n\nHello.\n" + "".join(
    f"\n## {title}\n\nAbout {title.lower()}.\n\n```sh\nrun {title.lower()}\n```\n"
    for title in ("Install", "Getting started", "Options", "Limits", "Licence", "Thanks")
)


@pytest.mark.parametrize(
    ("instruction", "parts"),
    [
        ("In total, round to cents.", ["Shop.total"]),
        ("In total, use round_cents.", ["Shop.total"]),
        ("Make total call round_cents.", ["Shop.total"]),
        ("Add type hints to round_cents.", ["round_cents"]),
        ("Add type hints to `filler_3` and filler_7().", ["filler_3", "filler_7"]),
        ("Depot.close should log.", ["Depot.close"]),
        ("Log in the close method of Depot.", ["Depot.close"]),
        ("Change TAX_RATE to 0.25.", ["TAX_RATE"]),
        ("Fix the grammar of 'come again'.", ["Shop.close"]),
        ("The lock of the depot should be removed quietly.", ["Depot.close"]),
        ("在round_cents中加注释", ["round_cents"]),
        ("In filler_1, subtract. In filler_2, multiply.", ["filler_1", "filler_2"]),
        ("Add a docstring to every method of Shop.", ["Shop.__init__", "Shop.total", "Shop.close"]),
        ("Add a docstring to each class.", ["Shop, lines 12-13", "Depot, line 31"]),
        ("Flush all print calls.", ["Shop.close, line 28"]),
        ("Import sys.", ["line 3"]),
        ("Fix line 28.", ["Shop.close, line 28"]),
        ("Comment out lines 3 and 8-9.", ["line 3", "round_cents"]),
        ("Add a docstring to the method on line 28.", ["Shop.close"]),
        ("In total, fix line 2.", ["Shop.total"]),
        ("Skip line 1 of 'depot.lock'.", ["Depot.close"]),
        ("Rename TAX_RATE to lowercase.", ["TAX_RATE", "Shop.total, line 25"]),
        ("Replace all 'net' with 'x' in comments.", ["Shop.total, line 22", "Shop.total, line 25"]),
        ("Add a licence line at the top of the file.", ["line 1"]),
    ],
)
@pytest.mark.filterwarnings("ignore:the model kept the old text")
def test_the_words_of_the_instruction_find_the_place(instruction, parts):
    model = Scripted()
    result = model.edit(SHOP, instruction, filename="shop.py")
    assert (result.parts, model.questions) == (parts, [])
    assert (result.text, result.changes, result.diff) == (SHOP, [], "")


@pytest.mark.parametrize("hosted", [False, True])
def test_only_the_part_is_shown_and_changed(hosted):
    model = replacing("net * (1 + TAX_RATE)", "round_cents(net * (1 + TAX_RATE))", hosted=hosted)
    result = model.edit(SHOP, "In total, use round_cents.", filename="shop.py")
    assert result.text == SHOP.replace("net * (1 + TAX_RATE)", "round_cents(net * (1 + TAX_RATE))")
    assert [change.line for change in result.changes] == [25]
    (request,) = model.requests
    assert "class Shop:" in request
    assert "def round_cents" in request
    assert "filler" not in request
    assert model.options[0]["prediction"].value.startswith(model.texts[0])


def test_the_work_does_not_grow_with_the_file():
    models = [replacing("2)", "3)", context=1024), replacing("2)", "3)", context=1024)]
    for model, count in zip(models, (0, 1000), strict=True):
        text = SHOP + padding(count).replace("filler", "more")
        assert model.edit(text, "In round_cents, keep three digits.").text == text.replace("amount, 2", "amount, 3")
    assert models[0].requests == models[1].requests


def test_several_places_share_one_batch_and_get_their_own_clause():
    model = replacing("(value)", "(value: int)")
    assert model.edit(SHOP, "Add type hints to every function.").text == SHOP.replace("(value)", "(value: int)")
    assert model.batches == [20]
    model = Scripted()
    model.edit(SHOP, "In filler_1, subtract, and in filler_2, multiply.")
    assert [("subtract" in one, "multiply" in one) for one in model.requests] == [(True, False), (False, True)]


def test_a_condition_is_put_to_the_model():
    model = Scripted(pick=lambda question, _: "Yes" if "os.remove" in question else "No")
    assert model.edit(SHOP, "Log in every method that touches the disk.").parts == ["Depot.close"]


def test_callers_change_with_their_function():
    text = SHOP.replace("return value + 3", "return round_cents(value)")
    model = replacing("(amount)", "(amount, digits)", "round_cents(value)", "round_cents(value, 2)")
    result = model.edit(text, "Give round_cents a digits parameter, and update its callers.")
    assert [change.new.strip() for change in result.changes] == [
        "def round_cents(amount, digits):",
        "return round_cents(value, 2)",
    ]


def test_the_outline_goes_from_class_to_method():
    def pick(_, options):
        return "Shop.close" if "Shop.close" in options else "Shop"

    model = replacing("Goodbye", "Tschüss", pick=pick)
    assert model.edit(SHOP, "Verabschiede dich auf Deutsch.").text == SHOP.replace("Goodbye", "Tschüss")
    (_, top), (_, members), *_ = model.questions
    assert "Shop.close" not in top
    assert set(members) == {"Shop", "Shop.__init__", "Shop.total", "Shop.close"}


def test_doubt_shows_the_text_and_no_change_tries_the_runner_up():
    model = replacing("Goodbye", "Bye", pick=lambda _, options: dict.fromkeys(options, 0.5) | {"Depot.close": 0.51})
    assert model.edit(SHOP, "In close, be brief.", scope="auto").parts == ["Depot.close"]
    assert ["depot.lock" in question for question, _ in model.questions] == [False, True]
    assert model.edit(SHOP, "Closing should be brief.").text == SHOP.replace("Goodbye", "Bye")


@pytest.mark.parametrize(
    ("instruction", "old", "new"),
    [
        ("Rename TAX_RATE to VAT everywhere.", "TAX_RATE", "VAT"),
        ("Rename the variable net to subtotal.", "net ", "subtotal "),
        ("Rename Shop.total to due.", "def total", "def due"),
        ("Rename Depot.close to shut.", "Depot:\n    def close", "Depot:\n    def shut"),
        ("In filler_2, rename value to x.", "(value):\n    return value + 2", "(x):\n    return x + 2"),
        ('Replace "come again" with "see you".', "come again", "see you"),
        ("Delete the function round_cents.", "def round_cents(amount):\n    return round(amount, 2)\n\n\n", ""),
        ("Remove close from Shop.", '\n    def close(self):\n        print("Goodbye, come again")\n', ""),
    ],
)
def test_a_change_that_is_certain_needs_no_model(instruction, old, new):
    model = Scripted()
    assert model.edit(SHOP, instruction).text == SHOP.replace(old, new)
    assert not model.requests


def test_the_model_decides_a_doubtful_occurrence_under_a_constraint():
    model = Scripted()
    with pytest.warns(UserWarning, match="kept the old text at line 22"):
        model.edit(SHOP, "Rename price to cost.")
    allowed = re.sub(r"\\x\{(\w+)\}", lambda found: re.escape(chr(int(found[1], 16))), model.options[0]["regex"])
    line = "net = sum(item.{} for item in self.items)\n```"
    assert [bool(re.fullmatch(allowed, line.format(name))) for name in ("price", "cost", "x")] == [
        True,
        True,
        False,
    ]


@pytest.mark.parametrize(
    "instruction", ["Remove total from Depot.", "Remove items in Shop.", "Remove the tax from total."]
)
def test_the_place_of_a_removal_is_not_itself_deleted(instruction):
    assert Scripted().edit(SHOP, instruction).text == SHOP


@pytest.mark.parametrize("instruction", ["Rename no_such to other.", "In no_such, return early."])
def test_a_name_that_is_not_there_changes_nothing(instruction):
    with pytest.warns(UserWarning, match="shop.py has no 'no_such'"):
        assert replacing("e", "x").edit(SHOP, instruction, filename="shop.py").text == SHOP


@pytest.mark.parametrize(
    ("instruction", "answer", "after"),
    [
        ("Add a method size to Shop.", "def size(self):\n    return 1\n", 'come again")\n'),
        ("Add a method size to Shop.", "class Shop:\n    def size(self):\n        return 1\n", 'come again")\n'),
        ("Add a size method after __init__.", "{}\ndef size(self):\n    return 1\n", "self.items = items\n"),
    ],
)
def test_a_new_method_is_indented_and_placed(instruction, answer, after):
    result = Scripted(answer.format).edit(SHOP, instruction)
    assert result.text == SHOP.replace(after, f"{after}\n    def size(self):\n        return 1\n")


@pytest.mark.parametrize(
    ("written", "added"),
    [
        ("def round_cents(amount):\n    return math.floor(amount)\n", "import math"),
        ("import numpy as np\n\ndef round_cents(amount):\n    return np.floor(amount)\n", "import numpy as np"),
        ("def round_cents(amount):\n    return Decimal(amount)\n", "from decimal import Decimal"),
        ("import os\nimport re\ndef round_cents(amount):\n    return os.floor(amount)\n", None),
    ],
)
def test_imports_go_with_the_others(written, added):
    model = Scripted(lambda text: "from decimal import Decimal" if "imports" in text else written)
    expected = SHOP.replace("round(amount, 2)", written.split("return ")[1].strip())
    expected = expected.replace("import os\n", f"import os\n{added}\n") if added else expected
    assert model.edit(SHOP, "In round_cents, round down.").text == expected


def test_an_import_joins_a_go_group():
    text = 'package a\n\nimport (\n\t"os"\n)\n' + "".join(
        f"\nfunc f{n}() {{\n\tos.Exit({n})\n}}\n" for n in range(12)
    )
    model = Scripted(lambda text: 'import "fmt"' if "imports" in text else text.replace("os.Exit", "fmt.Print"))
    expected = text.replace("os.Exit(3)", "fmt.Print(3)").replace('"os"\n', '"os"\n\t"fmt"\n')
    assert model.edit(text, "In f3, print.", filename="a.go").text == expected


def test_markdown_sections():
    model = replacing("run", "start")
    result = model.edit(GUIDE, "In the Getting started section, say start.", filename="a.md")
    assert result.text == GUIDE.replace("run getting", "start getting")
    result = Scripted(lambda _: "# Help\n\nAsk.\n").edit(GUIDE, "Add a section on help after Limits.")
    assert result.text == GUIDE.replace("## Licence", "## Help\n\nAsk.\n\n## Licence")


@pytest.mark.parametrize(
    ("scope", "count"), [("Shop.total", 1), ("total", 1), ((22, 22), 1), ([20, 999], 1), ("whole", 2), ("Shop", 1)]
)
def test_nothing_outside_the_scope_changes(scope, count):
    model = replacing("item.price", "item.cost", "TAX_RATE = 0.2", "TAX_RATE = 0.3")
    assert len(model.edit(SHOP, "Use the cost, not the item price.", scope=scope).changes) == count


@pytest.mark.parametrize(
    ("scope", "cause"),
    [
        ("totl", "did you mean 'total'"),
        ("close", r"could be Shop.close \(lines 27-28\), Depot.close"),
        ((0, 3), "not in the text"),
        ((5, 4), "not in the text"),
        ((900, 901), "not in the text"),
        (3, "scope is"),
        (("a", "b"), "scope is"),
    ],
)
def test_a_bad_scope_is_refused(scope, cause):
    with pytest.raises(tokentree.InputError, match=cause):
        Scripted().edit(SHOP, "Change it.", scope=scope)


def test_a_snippet_goes_to_the_parts_that_have_its_lines():
    marker = "# ... existing code ...\n"
    hunks = "def round_cents(amount):\n    return round(amount, 3)\n", "def filler_9(value):\n    return -value\n"
    model = replacing("amount, 2", "amount, 3", "value + 9", "-value")
    result = model.edit(SHOP, snippet=marker.join(["", *hunks, ""]))
    assert result.text == SHOP.replace("amount, 2", "amount, 3").replace("value + 9", "-value")
    assert [[hunk in request for hunk in hunks] for request in model.requests] == [[True, False], [False, True]]
    with pytest.raises(tokentree.EditError, match="no line of the snippet"):
        model.edit(SHOP, snippet="zzz = qqq\n")


def test_options_reach_every_call_and_progress_names_the_parts():
    model, steps = replacing("+", "-"), []
    options = {"think": False, "cache_salt": "a", "temperature": 0.5}
    result = model.edit(
        SHOP, "In filler_1 and filler_2, subtract.", on_progress=lambda *one: steps.append(one), **options
    )
    assert steps == [("Rewriting filler_1", 0), ("Rewriting filler_2", 0.5)]
    assert all(options.items() <= given.items() for given in model.options)
    assert result.stats.forward_passes == 2


def test_pasted_code_does_not_name_places():
    instruction = "Give total this body:\nnet = 1;  x = 2\nround_cents(net)\nreturn filler_1(net)"
    model = Scripted()
    assert model.edit(SHOP, instruction).parts == ["Shop.total"]
    assert instruction in model.requests[0]


def test_a_long_range_may_begin_and_end_inside_definitions():
    text = SHOP + padding(200).replace("filler", "more")
    last = len(text.splitlines()) - 1
    result = replacing("value", "amount").edit(text, "Fix all typos.", scope=(36, last), check=False)
    lines = text.splitlines(keepends=True)
    assert result.text == "".join(lines[:35]) + "".join(lines[35:last]).replace("value", "amount") + lines[last]


@pytest.mark.parametrize(
    ("instruction", "changes"),
    [
        ("""Replace 'os.remove("depot.lock")' with 'os.sync()'.""", {'os.remove("depot.lock")': "os.sync()"}),
        ("Change 'Goodbye, come again' to 'Call quit()'.", {"Goodbye, come again": "Call quit()"}),
        ("Replace `print()` with `repr()`.", {"print(": "repr("}),
        ("Rename round_cents() -> to_cents", {"round_cents": "to_cents"}),
        ("Rename TAX_RATE to VAT in shop.py.", {"TAX_RATE": "VAT"}),
        ("Rename TAX_RATE to VAT in all files.", {"TAX_RATE": "VAT"}),
        ("Rename TAX_RATE to VAT and round_cents to to_cents.", {"TAX_RATE": "VAT", "round_cents": "to_cents"}),
        ("On line 25, replace 'net' with '100'.", {"net *": "100 *"}),
    ],
)
def test_a_substitution_does_exactly_what_it_says(instruction, changes):
    model, expected = Scripted(), SHOP
    for old, new in changes.items():
        expected = expected.replace(old, new)
    assert (model.edit(SHOP, instruction, filename="src/shop.py").text, model.requests) == (expected, [])


@pytest.mark.parametrize(
    "instruction", ["In no_such, rename TAX_RATE to VAT.", "Rename TAX_RATE to VAT in no_such.", "Fix line 999."]
)
def test_a_place_that_is_not_there_does_not_become_the_whole_file(instruction):
    with pytest.warns(UserWarning, match="has no"):
        assert not Scripted().edit(SHOP, instruction, filename="shop.py").parts


@pytest.mark.parametrize(
    ("lines", "name"),
    [
        ("MAX_A = MAX_B = 1", "a.py"),
        ("MAX_A = 1; MAX_B = 2", "a.py"),
        ("var MAX_A = [1, 2],\n    MAX_B = 2;", "a.js"),
        ("function MAX_A() {} function MAX_B() {}", "a.js"),
    ],
)
def test_a_deletion_takes_no_neighbour_on_the_same_line(lines, name):
    assert "MAX_B" in Scripted().edit(f"{lines}\n" + "\nwork()\n" * 30, "Remove MAX_A.", filename=name).text


def test_a_deletion_takes_the_setter_too_and_leaves_the_shebang():
    getter = "    @property\n    def size_x(self):\n        return 1\n\n"
    setter = "    @size_x.setter\n    def size_x(self, value):\n        pass\n\n"
    first = "def first_one():\n    pass\n"
    text = f"#!/usr/bin/env python\n{first}\n\nclass A:\n    a = 1\n\n{getter}{setter}    b = 2\n{padding()}"
    assert Scripted().edit(text, "Delete the property size_x.").text == text.replace(getter + setter, "")
    assert Scripted().edit(text, "Delete first_one.").text == text.replace(first, "")


def test_headings_without_a_title_can_be_chosen_among():
    model = Scripted()
    model.edit("".join(f"##\n\nParagraph {n}.\n\n" for n in range(15)), "Be polite.", filename="a.md")
    assert all(all(options) for _, options in model.questions)
    assert model.questions
