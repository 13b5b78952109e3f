import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import httpx
import openai
import pytest
import uvicorn

from tokentree.server.app import create_app

NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # A client would take 30 ms to load its own.


@contextmanager
def serving(model, name="toy", **settings):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each answer's body waits 40 ms.
        server = uvicorn.Server(uvicorn.Config(create_app(model, name, **settings), log_level="error", ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            with (
                httpx.Client(base_url=url, timeout=60, verify=NO_CERTIFICATES) as http,
                openai.DefaultHttpxClient(verify=NO_CERTIFICATES) as transport,
            ):
                client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, http_client=transport)
                yield SimpleNamespace(url=url, http=http, client=client, address=listener.getsockname())
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def stop_later():
    """A server takes 0.2 s to stop, which the next test need not wait for."""
    stopping = []
    with ThreadPoolExecutor() as pool:
        yield lambda stack: stopping.append(pool.submit(stack.close))
    for one in stopping:
        one.result()


@pytest.fixture
def serve(stop_later):
    """Starts a real server on loopback for the given model."""
    stack = ExitStack()
    yield lambda model, **settings: stack.enter_context(serving(model, **settings))
    stop_later(stack)
