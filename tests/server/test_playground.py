"""The page in headless Chromium, on a real model."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def test_every_panel(serve, on_llamacpp):
    program = (
        shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("chromium is not on the PATH")
    )
    server, fetched, errors = serve(on_llamacpp, keys=["secret"]), [], []
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program, args=QUIET).new_page(
            viewport={"width": 1200, "height": 760}
        )
        page.on("request", lambda request: fetched.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(server.url)
        page.click("#choose button")
        expect(page.locator("#choose output")).to_contain_text("API key")
        page.fill("#key", "secret")
        for panel, ending in ("heal", "Done"), ("edit", "per second"), ("choose", "Chose"), ("beams", "Best"):
            page.click(f"#{panel} button")
            expect(page.locator(f"#{panel} output")).to_contain_text(ending)
        assert page.inner_text("#heal-auto").startswith(("import numpy ", "import numpy\n"))
        assert page.inner_text("#heal-off") != page.inner_text("#heal-auto")
        assert page.locator("#edited .prediction").count()
        assert page.locator("#bars .bar").count() == 4
        assert page.locator("#tree .kept").count() >= 5
        assert page.locator("#tree .pruned").count()
        page.fill("#choose [name=options]", "<img src=x>\n<b>bold</b>")
        page.click("#choose button")
        expect(page.locator("#bars")).to_contain_text("<img src=x>")
    assert not errors
    assert all(url.startswith((server.url, "data:")) for url in fetched)
