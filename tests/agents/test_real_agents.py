"""Each agent's own program, set up as docs/agents.md says, against our server and a scripted model."""

import os
from functools import cache
from itertools import pairwise

import pytest

from tools.agents import session
from tools.agents.scenario import AGENTS, BEFORE, DOCSTRING, FILE, edits

pytestmark = [
    pytest.mark.skipif("TOKENTREE_TEST_AGENTS" not in os.environ, reason="make test-agents runs these"),
    pytest.mark.parametrize("name", AGENTS),
]
record = cache(session.record)


def test_it_edits_the_file_and_runs_it_and_a_cut_call_changes_nothing(name):
    done, expected = record(name), BEFORE
    for old, new in edits():
        expected = expected.replace(old, new)
    assert done.status == 0, done.output[-3000:]
    assert done.files[FILE] == expected
    assert done.files["ran.txt"] == f"{DOCSTRING}\n"


def test_it_goes_on_after_a_cut_call_and_after_compacting(name):
    kinds = [one.kind for one in record(name).exchanges]
    assert "end" in kinds[max(kinds.index("cut"), kinds.index("summary")) :]


def test_only_a_prompt_that_is_too_long_is_refused(name):
    refused = [one.answer for one in record(name).exchanges if one.body and one.status != 200]
    assert [answer for answer in refused if b"too long" not in answer] == []


def test_a_turn_reads_only_what_it_does_not_share_with_the_last(name):
    turns = [one for one in record(name).exchanges if one.kind in ("read", "edit", "run")]
    assert len(turns) == 5
    for last, turn in pairwise(turns):
        shared = len(os.path.commonprefix([last.prompt, turn.prompt]))  # noqa: RUF071
        assert turn.stats.cached_tokens >= shared - 1
        assert shared == len(last.prompt) or name == "aider"  # It sends the file anew after each edit.
