"""The docs' examples run, and print what their comments say."""

import re
from pathlib import Path

import pytest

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


@pytest.mark.parametrize("code", EXAMPLES)
def test_examples(code, on_llamacpp, monkeypatch, capsys):
    monkeypatch.setattr("tokentree.model.load", lambda name, **_: on_llamacpp)
    with serving(on_llamacpp) as server:
        exec(re.sub(r"http://[\w.]+:\d+", server.url, code), {"__name__": "example"})
    promised = re.findall(r"(?m)^ *print\(.*\)  # (.*)$", code)
    assert promised
    assert capsys.readouterr().out.splitlines()[: len(promised)] == promised


def test_the_references_are_whole_and_current():
    assert cli_reference.PAGE.read_text(encoding="utf-8") == cli_reference.render()
    text = "".join(PAGES[name].read_text(encoding="utf-8") for name in ("reference.md", "choice.md"))
    assert [name for name in Options.names() + ChoiceOptions.names() if f"`{name}" not in text] == []


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", PAGES[name].read_text(encoding="utf-8"))
    assert [target for target in targets if not (PAGES[name].parent / target).exists()] == []
