import socket
import threading
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import httpx
import openai
import pytest
import uvicorn

from tokentree.server.app import create_app


@contextmanager
def serving(model, name="toy", **settings):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(create_app(model, name, **settings), log_level="error", ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            with httpx.Client(base_url=url, timeout=60) as http:
                client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
                yield SimpleNamespace(url=url, http=http, client=client, address=listener.getsockname())
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def serve():
    """Starts a real server on loopback for the given model."""
    with ExitStack() as stack:
        yield lambda model, **settings: stack.enter_context(serving(model, **settings))
