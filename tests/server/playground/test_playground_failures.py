"""Bad input, keys, Stop, and a server that goes away."""

import re
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.server.playground.user import PANELS, outcome, run, start
from tests.toy import BYTES, Toy, random_logits, tokenizer

MISTAKES = [
    ("heal", "text", " \n", "Type some text to complete."),
    ("choose", "text", "", "Type a text to ask about."),
    *[
        ("choose", "options", options, "Give at least two different options, one on each line.")
        for options in ("", "one", "same\n same ")
    ],
    ("beams", "text", "", "Type a prompt to continue."),
    *[
        ("beams", "beams", number, "The number of beams must be a whole number from 1 to 16.")
        for number in ("", "0", "17", "2.5")
    ],
    ("beams", "tokens", "", "The token limit must be a whole number from 1 to 64."),
    ("chat", "text", "", "Type a message to send."),
    ("chat", "tokens", "", "The token limit must be a whole number from 1 to 100,000."),
    ("chat", "tools", "[null]", "List at least one tool, and give each a name."),
    ("edit", "text", "", "Paste a file to edit."),
    ("edit", "instruction", " ", "Say what to change."),
    ("edit", "tokens", "0", "The token limit must be a whole number from 1 to 100,000."),
    ("extract", "text", "", "Paste a text to extract from."),
    ("extract", "schema", "", "Type the schema first."),
    ("extract", "schema", "[1]", "The schema must be a JSON object, in braces."),
    ("extract", "schema", '{\n"a" 1}', "There is a mistake in the schema near line 2: it is not valid JSON."),
]
# A model that never ends, served on the port given, with a delay for each token.
ENDLESS = """
import socket, sys, time, uvicorn
from tests.toy import BYTES, Toy, random_logits, tokenizer
from tokentree.server.app import create_app

logits = random_logits(len(BYTES) + 2, end=-100)
model = Toy(lambda tokens: time.sleep(float(sys.argv[3])) or logits(tokens), tokenizer(BYTES), context=4096)
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
print(flush=True)
uvicorn.Server(uvicorn.Config(create_app(model, sys.argv[2]), log_level="error", ws="none")).run([listener])
"""


def toy(**limits):
    return Toy(words=tokenizer(BYTES), **{"context": 4096, **limits})


@contextmanager
def process(port, name, delay):
    command = [sys.executable, "-c", ENDLESS, str(port), name, str(delay)]
    with subprocess.Popen(command, cwd=Path(__file__).parents[3], stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline()
            yield
        finally:
            child.kill()


def test_bad_input_gets_a_plain_sentence_and_clears_the_last_result(visit):
    page = visit(toy())
    page.select_option("#chat [name=toolChoice]", "auto")
    for panel in "heal", "choose", "beams":
        run(page, panel)
        assert page.inner_text(f"#{panel} .result")
    for panel, name, value, sentence in MISTAKES:
        field = page.locator(f"#{panel} [name={name}]").first
        before = field.input_value()
        assert run(page, panel, **{name: value}) == sentence
        assert not page.text_content(f"#{panel} .result")
        expect(field).to_be_focused()
        expect(field).to_have_attribute("aria-invalid", "true")
        field.fill(before)


def test_the_servers_refusals_are_put_plainly(visit):
    page = visit(toy(context=64))
    for panel in "heal", "choose", "beams", "chat":
        assert "model can hold" in run(page, panel, text="x" * 100)
    page = visit(toy(), queue=0)
    assert run(page, "choose") == "The server is busy. Try again in a moment."


def test_a_key_is_asked_for_and_checked(visit):
    key = "a long pássphrase 🔑"
    page = visit(toy(), keys=[key])
    expect(page.get_by_label("API key")).to_be_focused()
    assert page.inner_text("#model").startswith("This server needs an API key.")
    assert run(page, "choose").startswith("This server needs an API key.")
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.type("a")
    page.keyboard.press("Enter")
    expect(page.locator("#model")).to_contain_text("That API key is wrong.")
    assert not re.search("Bearer|Authorization", page.inner_text("body"))
    page.fill("#key", key)
    page.keyboard.press("Tab")
    expect(page.locator("#model")).to_have_text("toy")
    assert page.inner_text("#choose output") == "The key was accepted. Try again."
    assert run(page, "choose").startswith("Chose")


def test_under_a_host_name_the_page_says_what_to_allow(visit, serve):
    url = serve(toy()).url.replace("127.0.0.1", "playground.localhost")  # Chromium takes this for loopback itself.
    assert run(visit(url), "choose").endswith(f"--allow-origin {url}")


def test_stop_ends_the_run_on_the_server_too(visit, serve):
    gate, logits = threading.Event(), random_logits(len(BYTES) + 2, end=-100)
    server = serve(Toy(lambda tokens: gate.wait() and logits(tokens), tokenizer(BYTES), context=4096))
    page = visit(server.url)

    def wait_until_active(wanted):
        for _ in range(1200):
            if bool(float(re.search(r"(?m)^\w*active\w* (\S+)", server.http.get("/metrics").text)[1])) == wanted:
                return
            page.wait_for_timeout(50)
        pytest.fail(f"the server's activity never became {wanted}")

    for panel in PANELS:
        gate.clear()
        try:
            start(page, panel)
            wait_until_active(True)
            page.locator(f"#{panel} [name=stop]").press("Enter")
            assert outcome(page, panel) == "Stopped."
            expect(page.locator(f"#{panel} button:not([type])")).to_be_focused()
        finally:
            gate.set()
        wait_until_active(False)
        assert outcome(page, panel) == "Stopped."
    assert not page.locator(".bar, .tree, .diff, table, #turns .turn").count()
    assert run(page, "choose").startswith("Chose")


def test_a_server_that_dies_and_comes_back(visit):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with process(port, "first", delay=0.2):
        page = visit(f"http://127.0.0.1:{port}")
        start(page, "chat")
        expect(page.locator(".answer")).to_be_visible()
        start(page, "beams", tokens=64)
    for panel in "chat", "beams":
        assert outcome(page, panel).startswith("The server is not answering.")
    assert run(page, "choose").startswith("The server is not answering.")
    assert not page.locator(".turn").count()
    expect(page.locator("#model")).to_contain_text("not answering")
    with process(port, "second", delay=0):
        expect(page.locator("#model")).to_have_text("second")
        assert run(page, "choose", options="a\nb").startswith("Chose")


@pytest.mark.parametrize(
    ("status", "body"), [(502, "<html>Bad Gateway</html>"), (500, "Internal Server Error"), (200, 'data: {"choi')]
)
def test_half_an_answer_or_a_proxys_page_means_not_answering(visit, status, body):
    page = visit(toy())
    with page.route("**/v1/{decisions,completions}", lambda route: route.fulfill(status=status, body=body)):
        for panel in "heal", "choose":
            assert run(page, panel).startswith("The server is not answering.")


def test_only_the_pages_own_files_are_served(serve):
    http = serve(toy(), keys=["secret"]).http
    policy = http.get("/").headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    assert http.get("/playground/main.js").headers["content-type"].startswith("text/javascript")
    for name in "missing.js", "__init__.py", "..%2F__init__.py", "":
        assert http.get(f"/playground/{name}").status_code == 404
