"""Edit tasks that others wrote or inspired: CanItEdit, and moves of real methods as in Aider's benchmark."""

import ast
import gzip
import json
import random
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tools.assets import release

_PACKAGES = ("django", "4.2.16"), ("rich", "13.7.1"), ("jinja2", "3.1.4"), ("pygments", "2.9.0"), ("tqdm", "4.66.5")
_TEST_SECONDS = 120


@dataclass(frozen=True)
class Tested:
    """A task of CanItEdit (Cassano and others, 2023), which is right if its tests pass."""

    name: str
    text: str
    instruction: str
    after: str
    tests: str
    filename: str = "main.py"

    def complaint(self, new: str) -> str | None:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, self.filename).write_text(f"{new}\n{self.tests}", encoding="utf-8")
            try:
                run = subprocess.run(
                    [sys.executable, self.filename],
                    cwd=folder,
                    capture_output=True,
                    text=True,
                    timeout=_TEST_SECONDS,
                )
            except subprocess.TimeoutExpired:
                return "The tests did not end."
        return run.stderr.replace(f"{folder}/", "") if run.returncode else None

    def is_right(self, new: str) -> bool:
        return self.complaint(new) is None


def canitedit(file: Path, instructions: str = "descriptive") -> list[Tested]:
    """Without the tasks whose own solution fails here, for lack of a package."""
    with gzip.open(file, "rt", encoding="utf-8") as lines:
        rows = list(map(json.loads, lines))
    found = [
        Tested(r["full_name"], r["before"], r[f"instruction_{instructions}"], r["after"], r["tests"]) for r in rows
    ]
    return [task for task in found if task.is_right(task.after)]


@dataclass(frozen=True)
class Move:
    filename: str
    text: str
    owner: str
    name: str

    @property
    def instruction(self) -> str:
        return (
            f"Turn the `{self.name}` method of the `{self.owner}` class into a function at the top level of the "
            f"file, with the same name. Change the calls of `self.{self.name}` so that they use the function."
        )

    def is_right(self, new: str) -> bool:
        """Whether the function has the method's body, no `self.name` is left, and nothing else has changed."""
        old, tree = ast.parse(self.text), ast.parse(new)
        (owner,) = (node for node in old.body if isinstance(node, ast.ClassDef) and node.name == self.owner)
        (method,) = (node for node in owner.body if getattr(node, "name", "") == self.name)
        functions = [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == self.name]
        if len(functions) != 1:
            return False
        owner.body.remove(method)
        tree.body.remove(functions[0])
        del method.args.args[0]
        expected = ast.unparse(old).replace(f"self.{self.name}(", f"{self.name}(")
        return ast.unparse(tree) == expected and _dump(functions[0]) == _dump(method)


def moves(count: int, seed: int = 0) -> list[Move]:
    """Methods of 15 lines or more that their class calls and that do not use `self`, one a file."""
    found = []
    for package in _PACKAGES:
        for file in sorted(release(*package).rglob("*.py")):
            text = file.read_text(encoding="utf-8")
            owners = [node for node in ast.parse(text).body if isinstance(node, ast.ClassDef)]
            found += [
                Move(file.name, text, owner.name, method.name)
                for owner in owners
                for method in owner.body
                if 150 <= text.count("\n") <= 3000 and _is_movable(method, text)
            ][:1]
    return random.Random(seed).sample(found, count)


def _is_movable(method: ast.stmt, text: str) -> bool:
    if not isinstance(method, ast.FunctionDef) or method.decorator_list or method.end_lineno - method.lineno < 15:
        return False
    names = {node.id for node in ast.walk(method) if isinstance(node, ast.Name)}
    calls = text.count(f"self.{method.name}(")
    is_only = text.count(f"def {method.name}(") == 1 and text.count(f".{method.name}") == calls
    return not names & {"self", "super"} and calls > 0 and is_only


def _dump(function: ast.FunctionDef) -> list[str]:
    """The docstring's indentation follows the function's."""
    docstring = ast.get_docstring(function)
    return [(docstring or "").split(), *map(ast.dump, [function.args, *function.body[docstring is not None :]])]
