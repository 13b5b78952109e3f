"""One change over several files, and the caller's own check."""

import pytest

import tokentree
from tests.tasks.edit.scripted import MEANT, SHOP, Scripted, in_turn, padding, renaming, swapping

PRICE = "def price(item):\n    return item.cost\n"
CART = "from shop import price\n\n\ndef bill(items):\n    return sum(price(one) for one in items)\n"
NOTES = "# Notes\n\nNothing yet.\n"


def files(count):
    return {"shop.py": PRICE + padding(count), "cart.py": CART + padding(count, "more"), "notes.md": NOTES}


def texts(results):
    return {name: result.text for name, result in results.items()}


@pytest.mark.parametrize("count", [0, 60])
def test_a_function_and_its_caller_in_another_file_change_together(count):
    rewrite = swapping("price(item)", "price(item, rate)", "price(one)", "price(one, 1)", "Nothing", "Wrecked")
    model = Scripted(rewrite, "shop.py: ")
    results = model.edit_files(files(count), "Give price a rate.")
    assert texts(results) == {name: rewrite(text) for name, text in files(count).items()} | {"notes.md": NOTES}
    assert [result.diff[:11] for result in results.values()] == ["--- shop.py", "--- cart.py", ""]
    assert "price(item, rate)" in repr(model.prompts[1])


def test_a_rename_reaches_the_imports_of_other_files():
    results = Scripted(None, *renaming("price", "worth")).edit_files(files(60), "Rename price to worth.")
    assert texts(results) == {name: text.replace("price", "worth") for name, text in files(60).items()}


def test_a_function_that_another_file_uses_is_not_removed():
    with pytest.raises(tokentree.EditError, match=r"of cart\.py still uses price"):
        Scripted(swapping(PRICE, ""), "shop.py: ", MEANT).edit_files(files(1), "Remove price.")


@pytest.mark.parametrize("given", [{}, ["a"], {"a.py": b"x"}, {1: "x"}])
def test_bad_texts_are_refused(given):
    with pytest.raises(tokentree.InputError):
        Scripted().edit_files(given, "Change it.")


@pytest.mark.parametrize("text", [SHOP[: SHOP.index("class")], SHOP], ids=["short", "long"])
def test_the_model_explains_a_complaint_and_then_writes_without_its_old_answer(text):
    def verify(new):
        names = {}
        exec(new, names)
        return None if (got := names["round_cents"](0.12345)) == 0.123 else f"it gave {got}"

    answers = in_turn(swapping("amount, 2", "amount, 4"), swapping("amount, 2", "amount, 3"))
    model = Scripted(answers, "Cause: One digit too many.")
    assert model.edit(text, "In round_cents, keep three.", verify=verify).text == text.replace("t, 2", "t, 3")
    *_, answer, complaint = (message["content"] for message in model.notes[-1])
    assert "amount, 4" in answer
    assert "it gave 0.1235" in complaint
    assert model.prompts[1][-2]["content"].endswith("it gave 0.1235\n\nOne digit too many.")
    assert "amount, 4" not in str(model.prompts[1])


def test_a_check_that_keeps_failing_ends_in_an_error():
    seen, model = [], Scripted(in_turn(*(swapping("1", digit) for digit in "23456")))
    with pytest.raises(tokentree.EditError, match="fails the check:\nno") as caught:
        model.edit("x = 1\r\n", "Change it.", verify=lambda new: seen.append(new) or "no")
    assert (seen, caught.value.text) == (["x = 2\r\n", "x = 3\r\n", "x = 4\r\n"], "x = 4\r\n")


def test_the_check_sees_all_texts_and_none_that_a_guard_refused():
    seen, model = [], Scripted(in_turn(swapping(".cost", ".("), swapping("cost", "net")), "shop.py: ")
    results = model.edit_files(files(0), "Take the net.", verify=seen.append)
    assert seen == [texts(results)]
    assert "item.net" in results["shop.py"].text


def test_the_checks_own_error_is_not_hidden():
    with pytest.raises(ZeroDivisionError):
        Scripted().edit("x = 1\n", "Change it.", verify=lambda _: 1 / 0)


@pytest.mark.parametrize("verify", ["pytest", lambda _: True])
def test_a_check_that_is_no_function_of_text_to_complaint_is_refused(verify):
    with pytest.raises(tokentree.InputError, match="verify"):
        Scripted().edit("x = 1\n", "Change it.", verify=verify)
