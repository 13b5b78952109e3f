import random

import pytest

from benchmarks.edits.oracle import edited, released_changes
from benchmarks.edits.public import Move
from benchmarks.edits.tasks import Task

TEXT = "def f(x):\n    # Halves.\n    if x:\n        x = x / 2\n    return x\n"


def test_the_check_accepts_only_the_change_that_was_asked_for():
    task = Task("a.py", TEXT, "named", "Divide by 3.", [{"old": "/ 2", "new": ["/ 3"]}])
    right = TEXT.replace("/ 2", "/3")
    assert task.is_right(right)
    assert task.is_right(right.replace("Halves", "Takes a third"))
    for wrong in (
        TEXT,
        right.replace("    # Halves.\n", ""),
        right.replace("    return", "        return"),
        f"{right}f(1)\n",
    ):
        assert not task.is_right(wrong)


def test_the_check_of_a_move_wants_the_body_and_the_calls():
    method, caller = "    def f(self, x):\n        return x\n", "    def g(self):\n        return self.f(1)\n"
    move = Move("a.py", f"class A:\n{method}{caller}", "A", "f")
    right = f"def f(x):\n    return x\nclass A:\n{caller.replace('self.f', 'f')}"
    assert move.is_right(right)
    for wrong in move.text, right.replace("return x", "pass"), right.replace("return f", "return self.f"):
        assert not move.is_right(wrong)


@pytest.mark.parametrize("releases", [{"click": ["8.0.4", "8.1.7"]}, {"requests": ["2.28.2", "2.32.3"]}])
def test_a_model_that_answers_rightly_reproduces_real_changes(releases):
    changes = random.Random(0).sample(released_changes(releases), 8)
    assert [name for name, old, new in changes if edited(name, old, new) != new] == []
