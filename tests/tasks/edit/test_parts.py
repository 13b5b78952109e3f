# ruff: noqa: E501
import ast
import random
import sysconfig
from pathlib import Path

import pytest

from tokentree.tasks.edit.pieces import regions, split
from tokentree.tasks.edit.sources import Source

SAMPLES = {
    "a.py": ("@cached\ndef f(\n    x,\n):\n    return x\n\nclass A:\n    # Why.\n    async def g(self):\n        pass\n", {"f": (0, 5), "A": (6, 10), "A.g": (7, 10)}),
    "a.js": ("export const f = (x) => {\n  return x;\n};\nclass A {\n  g() {\n  }\n}\nA.prototype.h = function () {\n};\n", {"f": (0, 3), "A": (3, 7), "A.g": (4, 6), "A.h": (7, 9)}),
    "a.ts": ("interface I {\n  x: number;\n}\n/** Why. */\nexport function f<T>(x: T): T {\n  return x;\n}\n", {"I": (0, 3), "f": (3, 7)}),
    "a.tsx": ("function F(x: number) {\n  return <b>{x}</b>;\n}\n", {"F": (0, 3)}),
    "a.go": ("package a\n\ntype A struct {\n\tx int\n}\n\n// G gets.\nfunc (a *A) G() int {\n\treturn a.x\n}\n", {"A": (2, 5), "A.G": (6, 10)}),
    "a.rs": ("impl<T> Show for A<T> {\n    #[inline]\n    fn g(&self) {\n    }\n}\nfn f() {}\n", {"A": (0, 5), "A.g": (1, 4), "f": (5, 6)}),
    "A.java": ("public class A {\n    @Override\n    public int g() {\n        return 1;\n    }\n}\n", {"A": (0, 6), "A.g": (1, 5)}),
    "a.c": ("#include <x.h>\nstatic char *\nf(void)\n{\n\treturn 0;\n}\nstruct s {\n\tint x;\n};\n", {"f": (1, 6), "s": (6, 9)}),
    "a.cpp": ("namespace n {\ntemplate <class T>\nT &A::g(T x) {\n  return x;\n}\n}\n", {"A.g": (1, 5)}),
    "a.md": ("---\nname: x\n---\n# A\n\n```\n# no\n```\n\nB\n-\ntext\n\n# C\n", {"A": (3, 12), "A.B": (9, 12), "C": (13, 14)}),
    "a.rb": ("class A\n  def g\n    1\n  end\nend\n", {"A": (0, 5), "A.g": (1, 4)}),
    "a.cs": ("class A {\n    int G() {\n        return 1;\n    }\n}\n", {"A": (0, 5), "A.G": (1, 4)}),
    "a.php": ("<?php\nfunction f($x) {\n    return $x;\n}\n", {"f": (1, 4)}),
    "a.sh": ("set -e\nf() {\n  echo\n}\n", {"f": (1, 4)}),
    "a.toml": ("a = 1\n\n[tool.ruff]\nb = 2\n\n[[c]]\nd = 3\n", {"tool.ruff": (2, 4), "c": (5, 7)}),
    "broken.py": ("def f(:\n    pass\n\ndef g():\n    pass\n", {"f": (0, 2), "g": (3, 5)}),
}  # fmt: skip


def parsed(text, name=""):
    return Source.open(name, text).document


def pieces(document, limit):
    return split(*regions([document], "auto"), limit)


def definitions(document):
    return {".".join(part.path): (part.start, part.end) for part in document.named if part.is_definition}


@pytest.mark.parametrize("name", SAMPLES)
def test_definitions_and_their_lines(name):
    text, expected = SAMPLES[name]
    assert definitions(parsed(text, name)) == expected


@pytest.mark.parametrize("name", ["a.py", "a.js", "a.ts", "a.go", "a.rs", "A.java", "a.c", "a.cpp", "a.md"])
def test_the_language_is_recognised_without_a_name(name):
    text, expected = SAMPLES[name]
    assert definitions(parsed(text)) == expected


@pytest.mark.parametrize("module", ["argparse", "dataclasses", "zipfile/__init__", "calendar"])
def test_python_agrees_with_its_own_parser(module):
    library = Path(sysconfig.get_path("stdlib"))
    file = next(one for one in (library / f"{module}.py", library / f"{module.split('/')[0]}.py") if one.exists())
    text = file.read_text(encoding="utf-8")
    nodes = [one for one in ast.walk(ast.parse(text)) if isinstance(one, ast.FunctionDef | ast.ClassDef)]
    parts = {(part.name, part.head + 1): part for part in parsed(text, "a.py").named if part.is_definition}
    assert parts.keys() == {(node.name, node.lineno) for node in nodes}
    assert all(parts[node.name, node.lineno].end >= node.end_lineno for node in nodes)


@pytest.mark.parametrize("seed", range(20))
def test_pieces_cover_every_line_once_and_fit(seed):
    draw = random.Random(seed)
    name = draw.choice(list(SAMPLES))
    lines = (SAMPLES[name][0] * 20).splitlines(keepends=True)
    for _ in range(draw.choice([0, 0, 5])):
        lines.insert(draw.randrange(len(lines)), draw.choice(['"""\n', "}\n", "\n", "\t\tx\n", "```\n", "/*\n"]))
    document, limit = parsed("".join(lines), name), draw.choice([30, 200, 4000])
    found = pieces(document, limit)
    covered = [at for part in found for at in range(part.start, part.end) if lines[at].strip()]
    assert covered == [at for at, line in enumerate(lines) if line.strip()]
    assert all(len(part.lines) == 1 or len(part.text) <= limit for part in found)


def test_deep_nesting_is_no_trouble():
    text = "".join(f"{' ' * depth}x\n" for depth in range(1500))
    assert sum(len(part.lines) for part in pieces(parsed(text, "a.txt"), 4000)) == 1500
