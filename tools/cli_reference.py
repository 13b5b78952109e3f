"""Writes docs/cli.md from the commands' own help: `python -m tools.cli_reference`."""

from pathlib import Path

from typer.main import get_command

from tokentree.cli import app

PAGE = Path(__file__).parent.parent / "docs/cli.md"
_OPENING = """\
# Command-line reference

Results go to standard output, and progress and statistics to standard error. Standard input is read byte for byte.
`TOKENTREE_MODEL` stands for `-m`. The exit status is 1 after an error, and 2 for a wrong flag.
"""


def render() -> str:
    """A flag that several commands share is listed once."""
    usages, owners = [], dict[tuple[str, str], list[str]]()
    for name, command in get_command(app).commands.items():
        context = command.context_class(command, info_name=f"tokentree {name}")
        usage = " ".join(command.collect_usage_pieces(context)).removeprefix("[OPTIONS]")
        usages.append(f"| `tokentree {name}{usage}` | {' '.join(command.help.split())} |")
        for record in filter(None, (parameter.get_help_record(context) for parameter in command.params)):
            owners.setdefault(record, []).append(name)
    sections = [_OPENING, "\n".join(["| Command | Does |", "|---|---|", *usages, ""])]
    for names in sorted(dict.fromkeys(map(tuple, owners.values())), key=len):
        records = (record for record, own in owners.items() if tuple(own) == names)
        rows = [f"| `{flag}` | {' '.join(meaning.split())} |" for flag, meaning in records]
        sections.append("\n".join([f"## {', '.join(names)}\n", "| Flag | Meaning |", "|---|---|", *rows, ""]))
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
