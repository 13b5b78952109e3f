import pytest

import tokentree
from tests.tasks.edit.scripted import MEANT, SHOP, Scripted, in_turn, padding, swapping
from tokentree import Choice, Stats

GUIDE = "# Guide\n\nHello.\n" + "".join(
    f"\n## {title}\n\n{f'About {title.lower()}. ' * 25}\n\n```sh\nrun {title.lower()}\n```\n"
    for title in ("Install", "Getting started", "Options", "Limits", "Licence", "Thanks")
)
PRICE = "def price(item):\n    return item.cost\n"
CART = f"import atexit\n\n\n{PRICE}{padding()}\n\ndef bill(items):\n    return sum(price(one) for one in items)\n"


def view(model):
    return model.prompts[0][0]["content"]


@pytest.mark.parametrize(
    ("instruction", "seen"),
    [
        ("In total, round to cents.", ["class Shop:", "def total", "import os"]),
        ("Make total call round_cents.", ["def total", "def round_cents"]),
        ("Add type hints to `filler_3` and filler_7().", ["def filler_3", "def filler_7"]),
        ("Depot.close should log.", ["class Depot:", "depot.lock"]),
        ("Change TAX_RATE to 0.25.", ["TAX_RATE = 0.2", "(1 + TAX_RATE)"]),
        ("Fix the grammar of 'come again'.", ["Goodbye"]),
        ("The lock of the depot should be removed quietly.", ["depot.lock"]),
        ("在round_cents中加注释", ["def round_cents"]),
        ("Fix line 28.", ["Goodbye"]),
    ],
)
def test_the_model_sees_what_is_named_or_quoted_and_its_no_change_stands(instruction, seen):
    model = Scripted()
    result = model.edit(SHOP, instruction, filename="shop.py")
    assert all(text in view(model) for text in seen)
    assert "filler_50" not in view(model)
    assert (result.text, result.changes, result.diff, len(model.prompts)) == (SHOP, [], "", 1)


def test_an_instruction_in_another_language_is_also_searched_for_in_english():
    model = Scripted(swapping("Goodbye", "Bye"), "German", "In English: Shorten the goodbye.", "Shop.close")
    assert model.edit(SHOP, "Kürze den Abschied.").text == SHOP.replace("Goodbye", "Bye")
    assert "Kürze den Abschied." in view(model)


def test_only_the_chosen_part_is_rewritten_with_itself_as_the_prediction():
    model = Scripted(swapping("net * (1 + TAX_RATE)", "round_cents(net)", "round(", "int("), "Shop.total")
    result = model.edit(SHOP, "In total, use round_cents.", filename="shop.py")
    assert result.text == SHOP.replace("net * (1 + TAX_RATE)", "round_cents(net)")
    assert ([change.line for change in result.changes], result.parts) == ([25], ["Shop.total"])
    assert model.options[0]["prediction"].value.startswith(model.texts[0].lstrip())


def test_the_work_does_not_grow_with_the_file():
    models = [Scripted(swapping("2)", "3)")) for _ in range(2)]
    for model, count in zip(models, (0, 1000), strict=True):
        text = SHOP + padding(count, "more")
        assert model.edit(text, "In round_cents, keep three digits.").text == text.replace("amount, 2", "amount, 3")
    assert (models[0].prompts, models[0].questions) == (models[1].prompts, models[1].questions)


@pytest.mark.parametrize(("options", "is_whole"), [({}, True), ({"seed": 1}, False)])
def test_a_model_that_reads_fast_sees_more_unless_the_call_must_repeat(options, is_whole):
    model = Scripted(context=100_000, seconds=0.001)
    model.edit(SHOP + padding(60, "more"), "In round_cents, keep three digits.", **options)
    assert ("more_59" in model.texts[0]) == is_whole


@pytest.mark.parametrize("count", [60, 4000])
def test_the_model_can_choose_what_it_was_not_shown_from_an_outline(count):
    text = SHOP + padding(count, "more")
    model = Scripted(swapping("Goodbye", "Tschüss"), "Which part => Shop.close", "Which part => not shown")
    assert model.edit(text, "In round_cents, speak German.").text == text.replace("Goodbye", "Tschüss")
    assert "Goodbye" not in view(model)
    assert max(len(options) for _, options, _ in model.questions) <= 50


def test_later_parts_are_written_in_sight_of_the_earlier_ones():
    model = Scripted(swapping("+", "-"), "filler_1 (", "filler_5 (")
    model.edit(SHOP, "In filler_1 and filler_5, subtract.")
    first, second = model.prompts
    assert second[: len(first) - 1] == first[:-1]
    assert "return value - 1" in second[len(first) - 1]["content"]


@pytest.mark.parametrize("is_meant", [False, True])
def test_neighbouring_methods_change_places_only_if_that_is_meant(is_meant):
    start, middle, end = (SHOP.index(mark) for mark in ("    # What the", "\n    def close", "\n\nclass Depot"))
    total, close = SHOP[start:middle], SHOP[middle + 1 : end].replace("Goodbye", "Bye")
    model = Scripted(lambda _: f"{close}\n{total}", "Shop.total", "Shop.close", *[MEANT] * is_meant)
    expected = f"{close}\n{total}" if is_meant else f"{total}\n{close}"
    assert model.edit(SHOP, "Shorten Shop.close, and see to total.").text == SHOP[:start] + expected + SHOP[end:]


def test_callers_are_written_again_when_a_function_needs_another_argument():
    rewrite = swapping("price(item)", "price(item, rate)", "price(one)", "price(one, 1)")
    assert Scripted(rewrite).edit(CART, "Give price a rate.").text == rewrite(CART)


@pytest.mark.parametrize(
    ("written", "moves"),
    [
        ("TAX_RATE = 0.3", True),
        ("TAX_RATE = TAX_RATE / 2", False),
        ("TAX_RATE += 1", False),
        ("if os:\n    TAX_RATE = 0", False),
    ],
)
def test_a_constant_that_the_answer_sets_anew_is_changed_where_it_stands(written, moves):
    text = (
        Scripted(lambda text: f"{written}\n\n\n{text}", "round_cents")
        .edit(SHOP, "In round_cents, use another rate.")
        .text
    )
    assert text == (
        SHOP.replace("TAX_RATE = 0.2", written)
        if moves
        else SHOP.replace("def round_cents", f"{written}\n\n\ndef round_cents")
    )


def test_a_new_setting_stays_though_another_block_has_the_same():
    text = "disk {\n  size = 1\n  retries = 3\n}\n\nnetwork {\n  port = 2\n}\n"
    model = Scripted(lambda part: part.replace("port = 2\n", "port = 2\n  retries = 3\n"))
    edited = model.edit(text, "Retry here too.", scope=(6, 8), filename="main.tf")
    assert edited.text == text.replace("port = 2\n", "port = 2\n  retries = 3\n")


def test_overloads_are_not_taken_for_a_changed_signature():
    overloads = "@overload\ndef area(a, b): ...\n@overload\ndef area(a): ...\ndef area(a, b=1):\n    return a * b\n"
    model = Scripted(swapping("cost", "net"))
    model.edit(f"from typing import overload\n{CART}{overloads}area(1)\n", "In price, take the net.")
    assert model.texts == [PRICE]


def test_an_answer_that_also_mends_a_caller_is_kept_whole():
    rewrite = swapping("price(item)", "price(item, rate)", "price(one)", "price(one, 1)")
    model = Scripted(lambda _: rewrite(PRICE + "\n\n" + CART[CART.index("def bill") :]))
    assert (model.edit(CART, "Give price a rate.").text, len(model.prompts)) == (rewrite(CART), 1)


def test_a_statement_after_the_part_is_kept():
    result = Scripted(lambda text: f"{text}\natexit.register(price)\n").edit(CART, "Run price at exit.")
    assert result.text == CART.replace(PRICE, f"{PRICE}\natexit.register(price)\n")


def test_a_function_that_is_written_for_the_top_level_is_not_indented_back():
    method, function = SHOP[SHOP.index("    def close") : SHOP.index("\n\nclass Depot")], "def close():\n    pass\n"
    model = Scripted(lambda _: function, "Shop.close", MEANT, raw=True, hosted=True)
    model.context, model.rewrite = 2048, lambda _: f"```\n{function}```"
    assert model.edit(SHOP, "Free Shop.close.").text == SHOP.replace(method, function)


@pytest.mark.parametrize(
    "answer", ["def size(self):\n    return 1\n", "class Shop:\n    def size(self):\n        return 1\n"]
)
def test_a_new_method_is_indented_and_placed(answer):
    model = Scripted(lambda _: f"```\n{answer}```", "Which part => A new method of Shop", raw=True, hosted=True)
    model.context = 2048
    result = model.edit(SHOP, "Add a method size to Shop.")
    assert result.text == SHOP.replace('again")\n', 'again")\n\n    def size(self):\n        return 1\n')


@pytest.mark.parametrize(
    ("written", "added"),
    [
        ("def round_cents(amount):\n    return math.floor(amount)\n", "import math\n"),
        ("import numpy as np\n\ndef round_cents(amount):\n    return np.floor(amount)\n", "import numpy as np\n"),
        ("import os\ndef round_cents(amount):\n    return os.floor(amount)\n", ""),
    ],
)
def test_imports_go_with_the_others(written, added):
    expected = SHOP.replace("round(amount, 2)", written.split("return ")[1].strip())
    result = Scripted(lambda _: written).edit(SHOP, "In round_cents, round down.")
    assert result.text == expected.replace("import os\n", f"import os\n{added}")


def test_the_model_is_asked_for_an_import_that_only_it_knows():
    answers = in_turn(swapping("round(", "Decimal("), lambda _: "from decimal import Decimal\n")
    result = Scripted(answers, "neither defines => A new import").edit(SHOP, "In round_cents, be exact.")
    assert result.text == SHOP.replace("round(", "Decimal(").replace("os\n", "os\nfrom decimal import Decimal\n")


def test_a_method_keeps_the_comma_after_it():
    methods = "".join(f"  f_{n}: function () {{\n    return {n};\n  }},\n" for n in range(90))
    text = f"const a = {{\n{methods}}};\n"
    result = Scripted(swapping("return 3", "return 4", "},", "};")).edit(text, "In f_3, return 4.", filename="a.js")
    assert result.text == text.replace("return 3;", "return 4;")


def test_a_small_change_beside_a_line_that_is_too_long_to_rewrite():
    text = f"WIDTH = 1\nDATA = {'x' * 50_000!r}\nHEIGHT = 2\n{padding()}"
    assert Scripted(swapping("= 1", "= 3"), "WIDTH").edit(text, "Set WIDTH to 3.").text == text.replace(
        "= 1", "= 3"
    )


def test_a_section_of_markdown():
    model = Scripted(swapping("run", "start"), "Getting started")
    result = model.edit(GUIDE, "In the Getting started section, say start.", filename="a.md")
    assert result.text == GUIDE.replace("run getting", "start getting")


def test_an_answer_in_the_style_of_the_view_gives_only_its_part():
    model = Scripted(lambda text: f"# Guide\n...\n{text.replace('run', 'start')}...\n## Thanks\n...\n", "Limits")
    assert model.edit(GUIDE, "In Limits, say start.", filename="a.md").text == GUIDE.replace("run lim", "start lim")


def test_a_model_that_hesitates_between_parts_points_at_the_line():
    class Unsure(Scripted):
        def choose_many(self, prompts, options, **settings):
            for choice in super().choose_many(prompts, options, **settings):
                yield Choice(choice.value, {choice.value: 0.6 if "Which part" in repr(prompts) else 1}, Stats())

    model = Unsure(swapping("depot.lock", "lock"), 'Line: os.remove("depot.lock")')
    assert model.edit(SHOP, "In close, use a plain lock.").text == SHOP.replace("depot.lock", "lock")


def test_headings_without_a_title_can_be_chosen_among():
    model = Scripted()
    model.edit("".join(f"##\n\nParagraph {n}.\n\n" for n in range(150)), "Be polite.", filename="a.md")
    assert any("Which part" in messages[-1]["content"] for messages, _, _ in model.questions)
    assert all(all(options) for _, options, _ in model.questions)


@pytest.mark.parametrize(
    ("scope", "count"), [("Shop.total", 1), ("total", 1), ((22, 22), 1), ([20, 60], 1), ("whole", 2), ("Shop", 1)]
)
def test_nothing_outside_the_scope_changes(scope, count):
    model = Scripted(swapping("item.price", "item.cost", "TAX_RATE = 0.2", "TAX_RATE = 0.3"))
    assert len(model.edit(SHOP, "Use the cost, not the item price.", scope=scope).changes) == count


def test_a_table_is_a_scope():
    text = "[tool.black]\nline-length = 88\n\n[tool.ruff]\nline-length = 88\n"
    result = Scripted(swapping("88", "100")).edit(text, "Allow 100.", scope="tool.ruff", filename="a.toml")
    assert result.text == text.removesuffix("88\n") + "100\n"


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
    model = Scripted(swapping("amount, 2", "amount, 3", "value + 9", "-value"))
    result = model.edit(SHOP, snippet=marker.join(["", *hunks, ""]))
    assert result.text == SHOP.replace("amount, 2", "amount, 3").replace("value + 9", "-value")
    assert [[hunk in one[0]["content"] for hunk in hunks] for one in model.prompts] == [
        [True, False],
        [False, True],
    ]
    with pytest.raises(tokentree.EditError, match="no line of the snippet"):
        model.edit(SHOP, snippet="zzz = qqq\n")


@pytest.mark.parametrize("count", [0, 200])
def test_a_snippet_that_is_only_echoed_loses_no_line(count):
    rest = "".join(f"\n[part{n}]\nsize = {n}\n" for n in range(count))
    text = f"[db]\nhost = local\nport = 1\nuser = u\nname = n\npool = 2\nssl = on\n{rest}"
    result = Scripted(lambda _: "[db]\nhost = remote\n").edit(
        text, snippet="[db]\nhost = remote\n", filename="a.ini"
    )
    assert result.text == text.replace("local", "remote")


def test_options_reach_every_call_and_progress_names_the_parts():
    model, steps = Scripted(swapping("+", "-"), "filler_1 (", "filler_5 ("), []
    options = {"think": False, "cache_salt": "a", "temperature": 0.5}
    result = model.edit(SHOP, "Mend filler_1, filler_5.", on_progress=lambda step, _: steps.append(step), **options)
    assert list(dict.fromkeys(steps)) == ["Planning", "Rewriting filler_1", "Rewriting filler_5"]
    assert all(options.items() <= given.items() for given in model.options)
    assert all(settings == {"think": False, "cache_salt": "a"} for _, _, settings in model.questions)
    assert result.stats.forward_passes == len(model.prompts) + len(model.questions)
