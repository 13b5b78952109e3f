import pytest

from tests.remote.fake import Fake


@pytest.fixture
def fake(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    server = Fake()
    yield server
    server.shutdown()
    server.server_close()
