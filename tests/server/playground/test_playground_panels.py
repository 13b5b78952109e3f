"""What each panel shows, in headless Chromium, with the library on the same toy model as the oracle."""

import json
import math
import re
import threading

import numpy as np
import pytest
from playwright.sync_api import expect

import tokentree
from tests.engine.test_sections import GRANITE, WEATHER, scripted
from tests.server.playground.user import PANELS, outcome, run, select, start, texts
from tests.server.test_conversations import two_calls
from tests.server.test_texts import SOURCE, rewriter
from tests.toy import BYTES, END, Toy, reciter, tokenizer

MARKUP = '<img src=x onerror="alert(1)"><b>&amp;'
EDIT = {"text": SOURCE, "instruction": "Return 22.", "scope": "two"}
QUOTE = {"type": "string", "format": "quote"}

# For each text that fails WCAG AA, its words and its contrast ratio. Field borders need 3, and text 4.5.
LOW_CONTRAST = """() => {
  const luminance = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((value) => value / 255)
    .map((value) => value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4)
    .reduce((sum, value, at) => sum + value * [0.2126, 0.7152, 0.0722][at], 0);
  const ratio = (...colours) => {
    const [dark, light] = colours.map(luminance).sort((a, b) => a - b);
    return (light + 0.05) / (dark + 0.05);
  };
  const behind = (node) => {
    const colour = getComputedStyle(node).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(node.parentElement) : colour;
  };
  return [...document.querySelectorAll("body *")].flatMap((node) => {
    const style = getComputedStyle(node), isField = node.matches("input:not([type=checkbox]), textarea, select");
    const checks = [];
    if (style.opacity !== "1" || (behind(node) + style.color).includes("rgba")) checks.push([0, 1]);
    if (isField || [...node.childNodes].some((child) => child.data?.trim())) {
      checks.push([ratio(style.color, behind(node)), 4.5]);
    }
    if (isField) checks.push([ratio(style.borderTopColor, behind(node.parentElement)), 3]);
    if (node.placeholder) checks.push([ratio(getComputedStyle(node, "::placeholder").color, behind(node)), 4.5]);
    return checks.filter(([found, least]) => found < least).map(([found]) => [node.outerHTML.slice(0, 80), found]);
  });
}"""
# The text along each path of the drawn tree, and the branches that have just one child of their own kind.
PATHS = """(tree) => {
  const own = (item) => item.firstChild.textContent.replace("(no more text)", "").replaceAll("·", " ");
  const whole = (item) => item ? whole(item.parentElement.closest("li")) + own(item) : "";
  const items = [...tree.querySelectorAll("li")];
  const children = (item) => [...item.querySelectorAll(":scope > ul > li")];
  return {
    finalists: Object.fromEntries([...tree.querySelectorAll(".badge")].map((badge) => (
      [badge.textContent, whole(badge.parentElement)]
    ))),
    unjoined: items.filter((item) => children(item).length === 1).map(own),
  };
}"""


def toy():
    return Toy(words=tokenizer(BYTES), context=4096)


def record(**properties):
    return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}


def test_a_healed_token_is_claimed_only_when_there_is_one(visit):
    model = Toy(
        lambda tokens: np.eye(len(BYTES) + 2, dtype=np.float32)[BYTES.index(b"STOP") + 2] * 30, tokenizer(BYTES)
    )
    page = visit(model)
    assert (
        run(page, "heal", text="ST")
        == "Healing finished the token at the cursor with “OP”. The completions differ."
    )
    assert texts(page, "#heal-auto .healed") == ["OP"]
    assert page.inner_text("#heal-off") == "ST" + model.generate("ST", heal="off", max_tokens=12).text
    assert "healed token" in texts(page, "#heal .legend span")
    assert run(page, "heal", text="Hello world.").startswith("No token needed healing")
    assert not page.locator("#heal .healed").count()
    assert texts(page, "#heal .legend span")[:2] == ["your text", "written by the model"]


def test_completing_with_a_selection_or_at_the_start(visit):
    page = visit(reciter("!"))
    page.fill("#heal textarea", "Q and more")
    select(page, 0, 1)
    assert run(page, "heal").startswith("Completed from the end of the selection.")
    assert page.inner_text("#heal-off") == "Q! and more"
    page.get_by_role("button", name="Use the healed completion").click()
    assert page.input_value("#heal textarea") == "Q! and more"
    select(page, 0, 0)
    assert run(page, "heal").startswith("There is no text before the cursor.")
    assert run(page, "heal", text="Q!").startswith("The model wrote nothing")
    assert run(page, "heal", infill=True).startswith("This model cannot use the text after the cursor.")


def decided(model, options):
    return model.decide("Pick", {0: tokentree.Question("Which?", options)})[0]


def test_options_are_trimmed_ranked_and_all_reachable(visit):
    model, options = toy(), [f"{letter}{number}" for letter in "abcde" for number in range(10)]
    page, expected = visit(model), decided(model, options)
    typed = "\n".join(f"  {option}\t " for option in [*options, "", "a0"])
    for _ in range(2):
        page.locator("#choose [name=remove]").last.click()
    assert run(page, "choose", text="Pick", question="Which?", options=typed) == f"Chose “{expected.value}”."
    assert texts(page, "#choose .option")[0] == expected.value
    assert sorted(texts(page, "#choose .option")) == options
    assert page.locator("#choose .option:visible").count() == 10
    assert page.inner_text("#choose summary").startswith("40 more options")


def test_questions_of_each_type_are_answered_together(visit):
    page = visit(toy())
    page.get_by_role("button", name="Add a question").click()
    assert run(page, "choose") == "Type the question, or remove it."
    page.keyboard.type("Is it soup?")
    assert run(page, "choose").count("“") == 4
    assert texts(page, "#choose h3")[2:] == ["How urgent is it?", "Is it soup?"]
    shown = texts(page, "#choose .option")
    assert (shown[6:9], sorted(shown[9:])) == (["can wait", "this week", "today"], ["no", "yes"])


def test_a_long_option_leaves_room_for_the_bars(visit):
    model, options = toy(), ["a", "b", "long " * 40 + "x" * 100]
    page = visit(model)
    page.set_viewport_size({"width": 360, "height": 700})
    run(page, "choose", text="Pick", question="Which?", options="\n".join(options))
    track, bar = (page.locator(f"#choose .{name}").first.bounding_box()["width"] for name in ("track", "bar"))
    assert track > 100
    assert bar / track == pytest.approx(decided(model, options).confidence, abs=0.01)


def test_an_edit_shows_its_diff_its_parts_and_the_file_alone(visit):
    page = visit(rewriter("def two():\n    return 22\n"))
    assert run(page, "edit", **EDIT) == "Made 1 change. Parts rewritten: two."
    assert (texts(page, "#edit del"), texts(page, "#edit ins")) == (["-    return 2\n"], ["+    return 22\n"])
    assert texts(page, "#edit .edited") == [SOURCE.replace("2", "22")]
    page.get_by_role("button", name="Use the new file").click()
    assert page.input_value("#edit textarea") == SOURCE.replace("2", "22")
    page.get_by_role("button", name="Bring back").click()
    assert page.input_value("#edit textarea") == SOURCE
    assert run(page, "edit", scope="5 - 6").startswith("Made 1 change.")
    assert "three" in run(page, "edit", scope="three")
    assert run(page, "edit", scope="two", text=SOURCE.replace("2", "22")).startswith("The model changed nothing.")


def test_a_cut_or_refused_edit_is_not_shown_as_finished(visit):
    page = visit(rewriter("def two(:\n    return 22\n"))
    assert run(page, "edit", **EDIT).startswith("The model’s edit was refused: ")
    assert "def two(:" in page.inner_text("#edit .result")
    assert run(page, "edit", tokens=5).startswith("The edit was cut short")
    assert page.locator("#edit output.error").count() == 1
    assert not page.locator("#edit .result :is(button, .diff)").count()


@pytest.mark.parametrize(("seed", "beams", "tokens"), [(0, 3, 5), (1, 1, 6), (2, 8, 20), (3, 4, 12)])
def test_the_tree_leads_to_the_finalists(visit, seed, beams, tokens):
    """The toy's tokens include both halves of é, and its prompt is healed."""
    model = Toy(seed=seed)
    page, results = visit(model), model.generate("ab a", beams=beams, n=beams, max_tokens=tokens).alternatives
    run(page, "beams", text="ab a", beams=beams, tokens=tokens)
    expected = [result.text.replace("\n", "↵").rstrip("\ufffd") for result in results]
    for dropped in True, False:
        page.set_checked("#beams [name=dropped]", dropped)
        drawn = page.locator("#beams .tree").evaluate(PATHS)
        names = ["best", *(f"no. {rank}" for rank in range(2, len(results) + 1))]
        assert [drawn["finalists"][name].rstrip("\ufffd") for name in names] == expected
        assert drawn["unjoined"] == []
        assert page.locator("#beams .tree .badge").first.inner_text() == "best"
    assert not page.locator("#beams .pruned").count()
    shown = float(page.inner_text("#beams .best .note").partition("%")[0])
    assert shown == pytest.approx(100 * math.exp(results[0].logprob), rel=0.06)


def test_beams_over_pieces_of_characters_are_readable(visit):
    words, alphabet = tokenizer(BYTES), [character.encode() for character in "你好世界😀😃"]

    def logits(tokens):
        written = words.vocabulary.spell(tokens)
        begun = written[len(written.decode(errors="ignore").encode()) :]
        row = np.full(len(words.vocabulary), -50, np.float32)
        for at, whole in enumerate(alphabet):
            if whole.startswith(begun):
                row[words.vocabulary.find(whole[len(begun) :][:1])] = math.sin(at + len(tokens))
        return row

    model = Toy(logits, words)
    page = visit(model)
    said = run(page, "beams", text="😀你", beams=4, tokens=11)
    assert said == f"Best: “{model.generate('😀你', beams=4, max_tokens=11).text.rstrip(chr(0xFFFD))}”"
    assert "\ufffd" not in page.inner_text("#beams")
    labels = texts(page, "#beams .tree li > :first-child")
    assert len(labels) > 4
    assert all(re.fullmatch(r"[你好世界😀😃]+|\(no more text\)", label) for label in labels)


def test_quotes_are_marked_where_they_are_with_their_confidence(visit):
    model, text = toy(), f"😀😀 Zoë rang 𝟚 times {MARKUP}"
    schema = record(who=QUOTE, **{"a/b": {"type": "array", "items": QUOTE, "minItems": 2, "maxItems": 2}})
    page, fields = visit(model), model.extract(text, schema).fields
    assert run(page, "extract", text=text, schema=json.dumps(schema)) == "Extracted 3 values, with 3 quotes."
    assert (
        page.locator(".source").evaluate(
            "(box) => [...box.childNodes].filter((node) => !node.matches?.('.badge'))"
            ".map((node) => node.textContent).join('')"
        )
        == text
    )
    marks = page.locator(".source mark").evaluate_all("(marks) => marks.map((one) => [one.title, one.textContent])")
    badges = dict(badge.rsplit(" ", 1) for badge in texts(page, ".source .badge"))
    for name, pointer in ("who", "/who"), ("a/b › 1", "/a~1b/0"), ("a/b › 2", "/a~1b/1"):
        assert "".join(piece for title, piece in marks if name in title.split(", ")) == fields[pointer].value
        assert float(badges[name].strip("<>%")) == pytest.approx(100 * fields[pointer].confidence, abs=0.1)
    assert run(page, "extract", tokens=2).startswith("The record was cut short.")
    assert not page.locator("#extract table").count()


def test_a_large_integer_keeps_every_digit(visit):
    number = 1790123456789012345
    page = visit(reciter(json.dumps({"id": number}), after="<s>a\n"))
    assert run(page, "extract", schema=json.dumps(record(id={"type": "integer"}))).startswith("Extracted")
    assert texts(page, "#extract td")[0] == str(number)
    assert json.loads(page.text_content("#extract details pre")) == {"id": number}


def test_a_message_sent_during_a_reply_keeps_the_earlier_turn(visit):
    model, gate = scripted(GRANITE, "Hello."), threading.Event()

    def held_up(tokens):
        if model.spell(tokens).endswith(b"Hell"):
            gate.wait()
        return model.logits(tokens)

    model.runtime.logits = held_up
    page = visit(model)
    try:
        start(page, "chat", text="Q")
        expect(page.locator(".answer")).to_be_visible()
        with page.expect_request("**/v1/chat/completions") as sent:
            start(page, "chat", text="Another Q")
    finally:
        gate.set()
    first, begun, second = (message["content"] for message in sent.value.post_data_json["messages"])
    assert (first, second) == ("Q", "Another Q")
    assert outcome(page, "chat").startswith("Wrote ")
    assert texts(page, "#turns .turn > p") == ["Q", begun, "Cut short here.", "Another Q", "Hello."]


def test_the_api_reference_leaves_the_chat_as_it_was(visit):
    page = visit(scripted(GRANITE, "Hello."))
    run(page, "chat", text="Q")
    with page.expect_popup() as opened:
        page.get_by_role("link", name="API reference").click()
    assert opened.value.url.endswith("/docs")
    opened.value.close()
    assert texts(page, ".turn > p") == ["Q", "Hello."]


def test_a_chat_shows_reasoning_and_calls_and_sends_their_results(visit):
    page = visit(two_calls())
    said = run(page, "chat", text="Q", think="true", toolChoice="auto", tools=json.dumps([WEATHER]))
    assert said.startswith("Type what the tool would answer")
    assert (texts(page, ".reasoning p"), texts(page, ".answer")) == (["Hm é"], ["Wait."])
    assert texts(page, ".call h3") == ["Tool call: weather"] * 2
    assert [json.loads(call)["days"] for call in texts(page, ".call code")] == [2, 3]
    page.get_by_label("Result of call 1").fill("rain")
    assert run(page, "chat").startswith("Type the tool’s result")
    expect(page.get_by_label("Result of call 2")).to_be_focused()
    page.keyboard.type("sun")
    with page.expect_request("**/v1/chat/completions") as sent:
        page.keyboard.press("Enter")
    _, reply, *results = sent.value.post_data_json["messages"]
    assert [(one["tool_call_id"], one["content"]) for one in results] == [
        (call["id"], content) for call, content in zip(reply["tool_calls"], ["rain", "sun"], strict=True)
    ]
    assert outcome(page, "chat").startswith("Type what the tool would answer")
    page.get_by_role("button", name="New chat").click()
    assert not page.locator(".turn, #answers input").count()
    assert run(page, "chat", text="Q", tokens=50).startswith("The reply was cut short")
    assert page.locator(".call").count() == 1
    assert not page.locator("#answers input").count()


def test_a_failed_turn_stays_out_of_the_chat(visit):
    page = visit(scripted(GRANITE, "Hello."))
    assert run(page, "chat", text="Q", think="true").startswith("This model cannot think.")
    assert (page.input_value("#chat [name=text]"), page.locator(".turn").count()) == ("Q", 0)
    page.select_option("#chat [name=think]", "")
    page.press("#chat [name=text]", "Enter")
    assert outcome(page, "chat").startswith("Wrote ")
    assert (page.input_value("#chat [name=text]"), texts(page, ".turn > p")) == ("", ["Q", "Hello."])


def test_markup_stays_text(visit):
    words = tokenizer(BYTES)
    script = [*(words.vocabulary.find(bytes([byte])) for byte in MARKUP.encode()), END]

    def logits(tokens):
        row = np.zeros(len(words.vocabulary), np.float32)
        row[script[max(at for at in range(len(script)) if tokens[len(tokens) - at :] == script[:at])]] = 30
        return row

    page = visit(Toy(logits, words, context=4096), name=MARKUP)
    assert page.inner_text("#model") == MARKUP
    extra = {"choose": {"options": f"{MARKUP}\nb"}, "extract": {"schema": json.dumps(record(**{MARKUP: QUOTE}))}}
    for panel in PANELS:
        run(page, panel, text=MARKUP + ".", **extra.get(panel, {}))
        assert MARKUP in "".join(texts(page, f"#{panel} :is(.result, #turns)")), panel
    assert not page.locator("img, b").count()
    assert "TrustedHTML" in page.evaluate(
        "() => { try { document.body.innerHTML = 'x' } catch (e) { return e.message } }"
    )


def test_labels_contrast_and_narrow_windows(visit):
    steps = [
        (toy(), "heal", {}, ".healed, .model"),
        (toy(), "choose", {}, ".bar"),
        (Toy(), "beams", {"text": "ab a", "beams": 4, "tokens": 12}, ".pruned"),
        (two_calls(), "chat", {"toolChoice": "auto", "tools": json.dumps([WEATHER])}, ".call"),
        (rewriter("def two():\n    return 22\n"), "edit", EDIT, "del"),
        (toy(), "extract", {"schema": json.dumps(record(who=QUOTE))}, "mark"),
    ]
    for model, panel, fields, drawn in steps:
        page = visit(model, keys=["k"])
        page.fill("#key", "k")
        page.set_viewport_size({"width": 320, "height": 700})
        run(page, panel, **fields)
        assert page.locator(f"#{panel} .result :is({drawn}), #turns :is({drawn})").count(), panel
        run(page, "choose" if panel == "heal" else "heal", text="")
        page.locator("#heal").evaluate(
            "(form, names) => names.forEach((className) => form.append("
            "Object.assign(document.createElement('span'), { className, textContent: 'x' })))",
            ["healed", "lookup", "draft", "prediction", "forced"],
        )
        for scheme in "light", "dark":
            page.emulate_media(color_scheme=scheme)
            assert page.evaluate(LOW_CONTRAST) == [], (panel, scheme)
        assert page.evaluate("document.documentElement.scrollWidth") <= 320, panel
        labels = page.locator(":is(input, textarea, select):visible").evaluate_all(
            "(fields) => fields.map(({ labels }) => [...labels[0].childNodes].map((node) => node.data).join(''))"
        )
        assert len(labels) > 20
        assert all(label.strip() for label in labels)
