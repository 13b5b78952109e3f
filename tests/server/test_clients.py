"""Real clients at their defaults, against a real server on Granite."""

import json
import subprocess
from pathlib import Path
from unittest.mock import patch

import pytest

import tokentree
from tests.server.clients import environment
from tests.server.conftest import serving
from tests.server.test_conversations import ARGUMENTS, ASK, MESSAGES_TOOL, two_calls
from tokentree.server.generating import GenerateBody
from tools import assets

# This is their whole environment, so no proxy, key or tracing of the developer's reaches them.
OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_MODE": "PRODUCTION",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
}
TOOL, RECORD, BOTH = {"answer"}, {"person"}, {"answer", "person"}


def run(name, *arguments):
    script = Path(environment.__file__).with_name("run.py")
    command = [environment.python(), "-I", script, name, *arguments]
    done = subprocess.run(command, env=OFFLINE, capture_output=True, text=True, timeout=900, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def granite():
    """The server's default is made greedy, since so small a model samples a wrong answer now and then."""
    with (
        patch.dict(GenerateBody.sampling, temperature=0),
        tokentree.load(assets.gguf(assets.GRANITE), context=2048) as model,
        serving(model, "granite", keys=["secret"]) as server,
    ):
        yield server.url


@pytest.mark.parametrize(
    ("client", "shows"),
    [
        ("openai_chat", BOTH),
        ("openai_responses", BOTH),
        ("anthropic_messages", BOTH),
        ("instructor", RECORD),
        ("pydantic_ai", BOTH),
        ("langchain", BOTH),
        ("litellm", TOOL),
    ],
)
def test_a_tool_round_trip_and_a_structured_answer(granite, client, shows):
    report = run(client, granite)
    outcome = report["outcome"]
    assert outcome.keys() == shows
    if "answer" in shows:
        assert "Paris" in str(report["cities"])
        assert "23" in str(outcome["answer"])
    if "person" in shows:
        assert outcome["person"] == {"name": "Ada", "age": 36}


def test_anthropics_client_reads_thinking_and_several_calls(serve):
    request = {"model": "x", "messages": ASK, "max_tokens": 500, "tools": [MESSAGES_TOOL]}
    request["thinking"] = {"type": "enabled", "budget_tokens": 100}
    whole, streamed = run("anthropic_shapes", serve(two_calls()).url, json.dumps(request))["outcome"]
    for message in whole, streamed:
        thinking, text, *calls = message["content"]
        assert (message["stop_reason"], thinking["thinking"], text["text"]) == ("tool_use", "Hm é", "Wait.")
        assert [call["input"] for call in calls] == ARGUMENTS
    usages = [message["usage"] for message in (whole, streamed)]
    assert len({usage["input_tokens"] + usage["cache_read_input_tokens"] for usage in usages}) == 1
