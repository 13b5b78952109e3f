import random
import re
import subprocess

import pytest

from tests.tasks.edit.scripted import SHOP, Scripted
from tests.toy import reciter


def with_endings(draw, text):
    endings = draw.choice([["\n"], ["\r\n"], ["\n", "\r\n"], ["\r"]])
    text = draw.choice(["", "\ufeff"]) + re.sub("\n", lambda _: draw.choice(endings), text)
    return draw.choice([text, text.rstrip("\r\n")])


@pytest.mark.parametrize("seed", range(25))
def test_changes_and_diff_each_give_the_text(seed, tmp_path):
    draw = random.Random(seed)
    old = with_endings(draw, SHOP.replace("Sells", "Sells \x0c\u2028 é"))

    def scramble(text):
        lines = text.split("\n")[:-1]
        for _ in range(draw.randrange(3)):
            at = draw.randint(0, len(lines))
            lines[at : at + draw.randrange(2)] = draw.choice([[], ["new"], ["", "  é"]])
        return "".join(f"{line}\n" for line in lines)

    scope = draw.choice(["auto", "auto", "whole", (1, 3), (90, 99)])
    model = Scripted(scramble, "Repeat a change everywhere", "Any of them")
    result = model.edit(old, "Fix all typos.", scope=scope, check=False, filename="a.py")
    lines = re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", old)
    rebuilt, at = "", 0
    for change in result.changes:
        start = len("".join(lines[: change.line - 1]))
        assert start >= at
        assert old.startswith(change.old, start)
        rebuilt, at = rebuilt + old[at:start] + change.new, start + len(change.old)
    assert rebuilt + old[at:] == result.text
    assert result.text.startswith("\ufeff") == old.startswith("\ufeff")
    file = tmp_path / "a.py"
    file.write_bytes(old.encode())
    subprocess.run(
        ["patch", "--binary", "--fuzz=0", file], input=result.diff.encode(), check=True, capture_output=True
    )
    assert file.read_bytes() == result.text.encode()


def test_a_part_is_rewritten_with_itself_as_the_prediction():
    toy = reciter("def round_cents(amount):\n    return round(amount, 3)\n```", after="<s>a\n```python\n")
    steps = []
    result = toy.edit(
        SHOP, "Keep three digits.", scope="round_cents", heal="off", n=2, on_progress=lambda *one: steps.append(one)
    )
    assert [one.text for one in result.alternatives] == [SHOP.replace("amount, 2", "amount, 3")] * 2
    assert result.stats.accepted_tokens > result.stats.completion_tokens / 2
    assert (result.logprobs, result.logprob) == (None, None)
    assert max(done for step, done in steps if step == "Rewriting round_cents") > 0.9


def test_a_timeout_stops_the_splitting_of_a_long_text():
    toy = reciter("x")
    with pytest.raises(TimeoutError):
        toy.edit(SHOP * 50, "Rename TAX_RATE to VAT.", filename="a.py", timeout=1e-9)
