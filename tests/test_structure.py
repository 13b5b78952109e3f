"""Imports point one way, the front doors use the public API alone, and the options' types are true."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import tokentree
from tokentree import extend, keywords

SOURCE = Path(tokentree.__file__).parent
LAYERS = [
    {"cli", "server", "vllm"},
    {"model", "aio", "async_stream", "stream", "runner", "keywords", "extend"},
    {"editing"},
    {"extraction"},
    {"remote"},
    {"choice"},
    {"decoding"},
    {"scheduling"},
    {"drafting"},
    {"constraints"},
    {"backends"},
    {"text"},
    {"options", "tools", "results", "deadline", "encoding", "errors"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imports(file):
    """Each relative import as the package or module at our top level, and the names taken from it."""
    package = file.relative_to(SOURCE).parts[:-1]
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            target = [*package[: len(package) - node.level + 1], *(node.module or "").split(".")]
            yield target[0], [alias.name for alias in node.names]


def test_imports_point_down():
    upward = []
    for file in SOURCE.rglob("*.py"):
        own = file.relative_to(SOURCE).parts[0].removesuffix(".py")
        if not own.startswith("__"):
            upward += [(file, top) for top, _ in imports(file) if DEPTH.get(top, 1) < DEPTH[own]]
    assert upward == []


@pytest.mark.parametrize("door", ["cli", "server"])
def test_the_front_doors_use_only_public_names(door):
    public = {"": {*tokentree.__all__, "__version__"}, "extend": set(extend.__all__)}
    private = []
    for file in (SOURCE / door).rglob("*.py"):
        for top, names in imports(file):
            if top not in LAYERS[0]:
                private += [f"{file.name}: {top}.{name}" for name in names if name not in public.get(top, ())]
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Attribute) and node.attr[:1] == "_" and node.attr[:2] != "__":
                private += [] if ast.unparse(node.value) in ("self", "cls") else [f"{file.name}: {node.attr}"]
    assert private == []


def test_the_typed_keywords_are_the_checked_options():
    assert {*keywords.GenerateKeywords.__annotations__, "schema"} == set(extend.Options.names())
    assert set(keywords.ChooseKeywords.__annotations__) == set(extend.ChoiceOptions.names())


PROGRAM = """
import pydantic, tokentree

class City(pydantic.BaseModel):
    name: str

async def use(model: tokentree.Model) -> None:
    reveal_type(model.generate("a", schema=City, max_tokens=3).value)
    reveal_type((await model.aio.generate("a", schema=list[City])).value)
    reveal_type(model.stream("a", schema=City).result.value)
    model.generate("a", schema={"type": "string"}, stop="x", beams=2)
    model.generate("a", max_token=3)
    model.choose("a", ["b"], prune="yes")
"""


def test_mypy_checks_a_callers_program(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", tmp_path / "program.py", "src"]
    said = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True).stdout
    revealed = [line.split('"')[1].replace("builtins.", "") for line in said.splitlines() if "Revealed" in line]
    assert revealed == ["program.City", "list[program.City]", "program.City"]
    assert {line.split(":")[1] for line in said.splitlines() if ": error:" in line} == {"12", "13"}
