"""Real edits: the top-level definitions that changed between two releases of a package."""

import ast
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from tools.assets import release

Releases = dict[str, tuple[str, ...]]

BENCHMARK: Releases = {"click": ("7.1.2", "8.0.4", "8.1.7"), "requests": ("2.25.1", "2.32.3")}
TRAINING: Releases = {
    "jinja2": ("2.11.3", "3.1.4"),
    "urllib3": ("1.26.18", "2.2.3"),
    "rich": ("10.0.0", "13.7.1"),
    "tqdm": ("4.50.0", "4.66.5"),
    "pygments": ("2.7.4", "2.9.0"),
}
HELD_OUT: Releases = {
    "flask": ("1.1.4", "3.0.3"),
    "httpx": ("0.18.2", "0.27.2"),
    "attrs": ("20.3.0", "24.2.0"),
}


class Pair(NamedTuple):
    before: str
    after: str


def pairs(releases: Releases) -> list[Pair]:
    """Changed definitions of 600 to 4,000 characters."""
    found = []
    for name, versions in releases.items():
        for old, new in pairwise(definitions(release(name, version)) for version in versions):
            both = (Pair(old[key], new[key]) for key in old if key in new and old[key] != new[key])
            found += [pair for pair in both if all(600 <= len(text) <= 4000 for text in pair)]
    return found


def definitions(folder: Path) -> dict[tuple[str, str], str]:
    found = {}
    for file in sorted(folder.rglob("*.py")):
        source = file.read_text(encoding="utf-8")
        lines = source.split("\n")
        for node in ast.parse(source).body:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                text = "\n".join(lines[node.lineno - 1 : node.end_lineno])
                found[str(file.relative_to(folder)), node.name] = f"{text}\n"
    return found


def request(before: str, instruction: str = "Update this code for the next release.") -> list[dict[str, str]]:
    return [{"role": "user", "content": f"{instruction} Reply with the whole code.\n\n{before}"}]


def edit_request(text: str, instruction: str) -> list[dict[str, str]]:
    """Messages that ask for a text to be rewritten whole, with the answer begun."""
    system = "You edit files. Apply the instruction, change nothing else, and reply with the whole updated file."
    return [
        {"role": "system", "content": system},
        {"role": "user", "content": f"````\n{text}````\n\n{instruction}"},
        {"role": "assistant", "content": "````\n"},
    ]
