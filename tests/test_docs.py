"""The docs' examples run, and print what their comments say."""

import re
from functools import cache
from pathlib import Path

import pytest

import tokentree
from tests.server.conftest import serving
from tokentree.options import ChoiceOptions, Options
from tools import cli_reference

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
EXAMPLES = [
    pytest.param(code, id=name)
    for name, page in PAGES.items()
    for code in re.findall(r"(?s)```python\n(.*?)```", page.read_text(encoding="utf-8"))
]


@pytest.fixture(scope="module")
def load_once():
    """The real `load`, with each model kept for the next example that asks for the same."""
    return cache(tokentree.load)


@pytest.mark.parametrize("code", EXAMPLES)
def test_examples(code, load_once, on_llamacpp, monkeypatch, capsys):
    monkeypatch.setattr("tokentree.model.load", load_once)
    with serving(on_llamacpp) as server:
        exec(re.sub(r"http://[\w.]+:\d+", server.url, code), {"__name__": "example"})
    promised = re.findall(r"(?m)^ *print\(.*\)  # (.*)$", code)
    assert promised
    assert capsys.readouterr().out.splitlines()[: len(promised)] == promised


def test_the_references_are_whole_and_current():
    assert cli_reference.PAGE.read_text(encoding="utf-8") == cli_reference.render()
    text = "".join(PAGES[name].read_text(encoding="utf-8") for name in ("reference.md", "choice.md"))
    assert [name for name in Options.names() + ChoiceOptions.names() if f"`{name}" not in text] == []


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)$", page.read_text(encoding="utf-8"))
    return {"", *(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)}


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", PAGES[name].read_text(encoding="utf-8")):
        target = PAGES[name].parent / (file or name)
        assert target.exists()
        assert not anchor or anchor in anchors(target), (file, anchor)
