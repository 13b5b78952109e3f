"""The page on real models and remote back ends."""

import json
import shutil

import pytest

import tokentree
from tests.remote.fake import Fake, Handler, reciting
from tests.server.playground.user import run, select, texts
from tools import assets
from tools.servers import llama_server


def test_the_defaults_on_a_small_model(visit, on_llamacpp):
    page = visit(on_llamacpp, keys=["secret"])
    assert "API key" in run(page, "choose")
    page.fill("#key", "secret")
    assert run(page, "heal").startswith("Healing finished the token at the cursor with “y”.")
    assert page.inner_text("#heal-auto").startswith(("import numpy ", "import numpy\n"))
    assert page.inner_text("#heal-off") != page.inner_text("#heal-auto")
    assert run(page, "choose").startswith("Chose")
    assert page.locator("#choose .bar").count() == 9
    assert run(page, "beams").startswith("Best")
    assert page.locator("#beams .tree .badge").count() == 3
    assert page.locator("#beams .pruned").count()


def test_infill_an_edit_and_a_tool_on_granite(visit):
    with tokentree.load(assets.gguf(assets.GRANITE), context=2048, device="cpu") as model:
        page = visit(model)
        before, after = "import nump", " as np\n\nprint(np.zeros(3))\n"
        page.fill("#heal textarea", before + after)
        select(page, len(before), len(before))
        assert run(page, "heal", infill=True).startswith("Healing finished the token at the cursor with “y”.")
        shown = page.inner_text("#heal-auto")
        assert shown.startswith("import numpy")
        assert shown.endswith(" as np")

        original = page.input_value("#edit textarea")
        assert run(page, "edit").endswith("Parts rewritten: the file.")
        expected = original.replace("return amount", "return round(amount, 2)")
        # So small a model also changes `shipping`, unless it is given the part.
        assert texts(page, "#edit .edited")[0].startswith(expected.partition("def shipping")[0])
        assert run(page, "edit", scope="total").endswith("Parts rewritten: total.")
        assert texts(page, "#edit .edited") == [expected]

        assert run(page, "chat", toolChoice="auto").startswith("Type what the tool would answer")
        assert "Oslo" in page.inner_text(".call")


def test_in_front_of_llama_server(visit):
    program = shutil.which("llama-server") or pytest.skip("llama-server is not on the PATH")
    with (
        llama_server(program, assets.gguf(assets.SMALL), "-c", "1024", "-np", "1", "-t", "1") as url,
        tokentree.connect(url, api_key="none") as model,
    ):
        page = visit(model)
        assert run(page, "heal").startswith("Healing finished the token at the cursor with “y”.")
        for _ in range(2):  # Each question takes llama-server several seconds.
            page.locator("#choose [name=remove]").last.click()
        asked = {"text": "We flew to Paris.", "question": "Which city is named?", "options": "Rome\nParis"}
        assert run(page, "choose", **asked) == "Chose “Paris”."
        assert run(page, "beams", beams=2, tokens=2).startswith("Best")
        assert page.locator("#beams .tree .badge").count() == 2
        assert "request" in run(page, "chat", tokens=4)


class StreamsText(Handler):
    """The fake itself streams only chats."""

    def do_POST(self):
        if self.path != "/v1/completions":
            return super().do_POST()
        self.rfile.read(int(self.headers["Content-Length"]))
        event = {"choices": [{"index": 0, "text": "ty", "finish_reason": "stop"}]}
        return self.reply(200, f"data: {json.dumps(event)}\n\n")


def test_in_front_of_a_hosted_api(visit):
    fake = Fake()
    fake.RequestHandlerClass = StreamsText
    fake.logits = reciting("negative")
    try:
        with fake.connect(api_key="none", tokenizer=None, max_retries=0) as model:
            page = visit(model)
            assert run(page, "chat").startswith("Wrote ")
            assert texts(page, ".answer") == ["negative"]
            assert run(page, "heal").startswith("Healing is not available")
            assert run(page, "choose").startswith("Chose")
            assert "only estimates" in page.inner_text("#choose .result")
            assert run(page, "beams") == "The remote model behind this server cannot show a beam search."
            fake.faults.append((500, {"error": {"message": "out of order"}}))
            assert run(page, "chat", text="Again").startswith("The remote model behind this server failed")
    finally:
        fake.shutdown()
        fake.server_close()
