"""Results on standard output; progress and statistics on standard error."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

from .. import Stats

if TYPE_CHECKING:
    from rich.progress import Progress


def write(text: str, colour: str | None = None, *, dim: bool = False) -> None:
    """Exact UTF-8 bytes to a pipe, and printable text to a terminal."""
    text = _printable(text) if sys.stdout.isatty() else text
    styled = typer.style(text, fg=colour, dim=dim or None) if colour or dim else text
    sys.stdout.buffer.write(styled.encode(errors="surrogateescape"))
    sys.stdout.buffer.flush()


def write_bytes(data: bytes, encoding: str = "utf-8") -> None:
    if sys.stdout.isatty():
        write(data.decode(encoding))
    else:
        typer.echo(data, nl=False)


def write_json(value: Any) -> None:
    write(json.dumps(value, ensure_ascii=False) + "\n")


def note(text: str, end: str = "\n") -> None:
    print(_printable(text), end=end, file=sys.stderr, flush=True)


def _printable(text: str) -> str:
    """With control characters shown, so that a terminal does not obey them."""
    return re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], text)


@contextmanager
def progress_bar(*, shown: bool = True) -> Iterator["Progress"]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(
        console=Console(stderr=True),
        transient=True,
        disable=not (shown and sys.stderr.isatty()),
        redirect_stdout=False,
    ) as bar:
        yield bar


def summary(stats: Stats) -> str:
    if stats.requests:
        calls = "1 request" if stats.requests == 1 else f"{stats.requests} requests"
        return f"{stats.prompt_tokens} tokens billed as input and {stats.completion_tokens} as output, {calls}"
    parts = [f"{stats.prompt_tokens} tokens read in {stats.prefill_seconds:.2f} s"]
    seconds = stats.decode_seconds
    speed = f" in {seconds:.2f} s ({stats.completion_tokens / seconds:.1f}/s)" if seconds else ""
    parts.append(f"{stats.completion_tokens} written{speed}")
    if stats.drafted_tokens:
        parts.append(f"{stats.accepted_tokens} of {stats.drafted_tokens} guesses kept")
    if stats.forced_tokens:
        parts.append(f"{stats.forced_tokens} forced")
    parts.append("1 pass" if stats.forward_passes == 1 else f"{stats.forward_passes} passes")
    return ", ".join(parts)


def chart(probabilities: dict[str, float]) -> str:
    from rich.cells import cell_len, set_cell_size

    shown = list(probabilities.items())[:20]
    width = min(max(cell_len(option) for option, _ in shown), 36)
    lines = []
    for option, share in shown:
        full, part = divmod(round(share * 32 * 8), 8)
        lines.append(f"{set_cell_size(option, width)} {share:6.1%} {'█' * full}{' ▏▎▍▌▋▊▉'[part]}".rstrip())
    if hidden := len(probabilities) - len(shown):
        lines.append(f"and {hidden:,} more")
    return "\n".join(lines) + "\n"
