"""Imports point one way, and the options' types are true."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import tokentree
from tokentree import keywords
from tokentree.options import ChoiceOptions, Options

SOURCE = Path(tokentree.__file__).parent
LAYERS = [
    {"__main__", "cli", "server", "vllm"},
    {"", "model", "sync", "aio", "streams", "keywords", "extend"},
    {"tasks"},
    {"remote"},
    {"engine"},
    {"drafting"},
    {"constraints"},
    {"backends"},
    {"chat"},
    {"tokenizer"},
    {"options", "results", "deadline", "errors"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def import_graph():
    """Each module, and those that it imports: also inside functions, and only for type checkers."""
    files = {file.relative_to(SOURCE).with_suffix("").parts: file for file in SOURCE.rglob("*.py")}
    modules = {parts: parts[:-1] if parts[-1] == "__init__" else parts for parts in files}
    graph = {module: set() for module in modules.values()}
    for parts, file in files.items():
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level:
                base = (*parts[: -node.level], *filter(None, (node.module or "").split(".")))
                graph[modules[parts]] |= {
                    (*base, one.name) if (*base, one.name) in graph else base for one in node.names
                }
    return graph


def test_imports_point_down_and_run_in_no_circle():
    graph = import_graph()
    depth = {module: DEPTH[module[0] if module else ""] for module in graph}
    assert [(own, other) for own in graph for other in graph[own] if depth[other] < depth[own]] == []
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph)


def test_the_typed_keywords_are_the_checked_options():
    assert {*keywords.GenerateKeywords.__annotations__, "schema"} == set(Options.names())
    assert set(keywords.ChooseKeywords.__annotations__) == set(ChoiceOptions.names())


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
    reveal_type((await model.aio.edit("a", "b", scope="whole", seed=1)).diff)
    await model.aio.edit("a", "b", scop="whole")
"""


def test_mypy_checks_a_callers_program(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", tmp_path / "program.py", "src"]
    said = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True).stdout
    revealed = [line.split('"')[1].replace("builtins.", "") for line in said.splitlines() if "Revealed" in line]
    assert revealed == ["program.City", "list[program.City]", "program.City", "str"]
    assert {line.split(":")[1] for line in said.splitlines() if ": error:" in line} == {"12", "13", "15"}
