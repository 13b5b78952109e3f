"""No input gives a 500."""

import json
import os

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from tests.toy import BYTES, Toy, tokenizer
from tokentree.server.app import create_app

EXAMPLES = int(os.environ.get("TOKENTREE_TEST_ROUNDS", "1")) * 25
VALID = {
    "/v1/chat/completions": {"messages": [{"role": "user", "content": "a"}], "max_tokens": 3},
    "/v1/completions": {"prompt": "a", "max_tokens": 3},
    "/v1/choose": {"prompt": "a", "options": ["a", "b"]},
    "/completion": {"prompt": "a", "n_predict": 3},
    "/infill": {"n_predict": 3},
    "/v1/responses": {"input": "a", "max_output_tokens": 3},
    "/v1/messages": {"messages": [{"role": "user", "content": "a"}], "max_tokens": 3},
    "/v1/messages/count_tokens": {"messages": [{"role": "user", "content": "a"}]},
    "/v1/edit": {"text": "a", "instruction": "b", "max_tokens": 3},
    "/v1/extract": {"text": "a", "schema": {"type": "boolean"}},
    "/v1/decisions": {"input": "a", "questions": [{"type": "predicate", "instructions": "b"}]},
    "/v1/systemone": {"state": "a", "questions": {"b": {"type": "noul", "instructions": "b"}}},
    "/tokenize": {"content": "a"},
    "/detokenize": {"tokens": [3]},
}
JSON = {"content-type": "application/json"}
WITH_OWN_PROMPT = "/v1/edit", "/v1/extract", "/v1/decisions", "/v1/systemone"


@pytest.fixture(scope="module")
def described():
    return schemathesis.openapi.from_dict(create_app(Toy(), "toy").openapi())


@pytest.mark.filterwarnings("ignore:the schema's unknown keyword")
@pytest.mark.parametrize("mode", [GenerationMode.POSITIVE, GenerationMode.NEGATIVE])
@pytest.mark.parametrize("route", VALID)
def test_generated_requests(serve, described, route, mode):
    server = serve(Toy(words=tokenizer(BYTES), context=512 if route in WITH_OWN_PROMPT else 64))
    operation = described[route]["POST"]

    def status(body):
        return server.http.post(route, content=json.dumps(body), headers=JSON).status_code

    @settings(
        max_examples=EXAMPLES,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(operation.as_strategy(generation_mode=mode), st.randoms(use_true_random=False))
    def check(case, draw):
        assert case.call(server.url).status_code < 500
        # A wholly random body seldom gets past its first field, so also try its fields in a valid one.
        fields = list(case.body.items()) if isinstance(case.body, dict) else []
        for few in [*([field] for field in fields), draw.sample(fields, min(3, len(fields)))]:
            assert status(VALID[route] | dict(few)) < 500

    check()
