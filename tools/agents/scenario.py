"""What the scripted model does in each agent: read a file, edit it, run it, be cut short, and fill the context."""

import colorsys
import inspect
import json
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple

FILE = "colours.py"
TASK = f"Give the conversions in {FILE} docstrings, and run it."
SUMMARY = "So far every conversion was given its docstring."
BEFORE = inspect.getsource(colorsys)
FUNCTIONS = colorsys.rgb_to_hls, colorsys.rgb_to_hsv, colorsys.hls_to_rgb
COMMAND = "python3 -c 'import colours; print(colours.rgb_to_hsv.__doc__)' > ran.txt"
DOCSTRING = "Convert one colour."


class Step(NamedTuple):
    kind: str
    reply: str


class Agent(NamedTuple):
    arguments: list[str]
    """After those of its block in docs/agents.md."""
    read: Callable[[Path], str]
    edit: Callable[[Path, str, str], str]
    run: Callable[[str], str]
    resume: tuple[str, ...] = ()
    """The arguments that go on, for an agent whose turn ends at a cut reply."""
    typed: str = ""
    """Its standard input."""


def edits() -> list[tuple[str, str]]:
    sources = map(inspect.getsource, FUNCTIONS)
    return [(old, old.replace(":\n", f':\n    """{DOCSTRING}"""\n', 1)) for old in sources]


def steps(agent: Agent, folder: Path) -> Iterator[Step]:
    yield Step("read", agent.read(folder / FILE))
    for old, new in edits():
        yield Step("edit", agent.edit(folder / FILE, old, new))
    yield Step("run", agent.run(COMMAND))
    yield Step("cut", agent.edit(folder / FILE, BEFORE, ""))
    for start in count(10_000, 700):
        yield Step("fill", agent.run(f"seq {start} {start + 699}"))


def _call(name: str, **arguments: object) -> str:
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments}, default=str)}\n</tool_call>"


def _patch(file: Path, old: str, new: str) -> str:
    lines = [*(f"-{line}" for line in old.splitlines()), *(f"+{line}" for line in new.splitlines())]
    patch = ["*** Begin Patch", f"*** Update File: {file.name}", "@@", *lines, "*** End Patch"]
    return _call("apply_patch", input="\n".join(patch))


_CODEX = "exec", "--skip-git-repo-check", "--sandbox", "danger-full-access"
AGENTS = {
    "codex": Agent(
        [*_CODEX, TASK],
        lambda file: _call("exec_command", cmd=f"cat {file.name}"),
        _patch,
        lambda command: _call("exec_command", cmd=command),
        (*_CODEX, "resume", "--last", "Go on."),
    ),
    "claude": Agent(
        ["--print", TASK, "--allowedTools", "Read,Edit,Bash"],
        lambda file: _call("Read", file_path=file),
        lambda file, old, new: _call("Edit", file_path=file, old_string=old, new_string=new),
        lambda command: _call("Bash", command=command),
    ),
    "opencode": Agent(
        ["run", TASK],
        lambda file: _call("read", filePath=file),
        lambda file, old, new: _call("edit", filePath=file, oldString=old, newString=new),
        lambda command: _call("bash", command=command),
    ),
    "aider": Agent(
        ["--yes-always", "--no-git", "--no-pretty", "--no-fancy-input", "--test-cmd", COMMAND, "--auto-test"],
        lambda file: f"Please add `{file.name}` to the chat.",
        lambda file, old, new: f"{file.name}\n```\n<<<<<<< SEARCH\n{old}=======\n{new}>>>>>>> REPLACE\n```",
        lambda command: f"```bash\n{command}\n```\n" + "That prints numbers. " * 300,
        # It discards the summaries that it makes after an edit, and keeps the one for a change of mode.
        typed=f"/add {FILE}\n" + f"{TASK}\n" * 7 + f"/chat-mode diff-fenced\n{TASK}\n",
    ),
}
