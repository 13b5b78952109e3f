"""Writes docs/cli.md from the commands' own help: `python -m tools.cli_reference`."""

from pathlib import Path

from typer.testing import CliRunner

from tokentree.cli import app

PAGE = Path(__file__).parent.parent / "docs/cli.md"
_OPENING = """\
# Command-line reference

Results go to standard output, and progress and statistics to standard error. Standard input is read byte for byte.
`TOKENTREE_MODEL` stands for `-m`. The exit status is 1 after an error, and 2 for a wrong flag.
"""


def render() -> str:
    sections = [_OPENING]
    for name in "generate", "edit", "choose", "extract", "serve", "vllm":
        text = CliRunner().invoke(app, [name, "--help"], prog_name="tokentree", terminal_width=120).output
        sections.append(f"## {name}\n\n```text\n{text}```\n")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
