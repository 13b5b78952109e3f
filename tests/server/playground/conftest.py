import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")  # Playwright runs an event loop in this thread, which other tests must not find.
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("chromium is not on the PATH")
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page()


@pytest.fixture
def visit(tab, serve):
    """Opens the page on a server for the model, or at a URL. It may throw nothing and fetch nothing elsewhere."""
    addresses, fetched, errors = [], [], []
    listeners = {
        "request": lambda request: fetched.append(request.url),
        "pageerror": lambda error: errors.append(error),
        "console": lambda message: errors.append(message.text) if "Security Policy" in message.text else None,
    }

    def open_page(model, **settings):
        addresses.append(model if isinstance(model, str) else serve(model, **settings).url)
        tab.goto(addresses[-1])
        expect(tab.locator("#model")).not_to_contain_text("…")
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size({"width": 1200, "height": 760})
    tab.emulate_media(color_scheme="light")
    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    tab.goto("about:blank")
    assert not errors
    assert all(url.startswith((*addresses, "data:")) for url in fetched)
