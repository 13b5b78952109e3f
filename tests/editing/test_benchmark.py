from benchmarks.edit_tasks import Task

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
    assert all(task.could_become_right(right[:end]) for end in range(len(right)))
    assert not task.could_become_right(TEXT)
