"""Results on standard output; progress and statistics on standard error."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from .. import Chunk, Stats

if TYPE_CHECKING:
    from rich.progress import Progress

    from .. import Stream

COLOURS = {"healed": "magenta", "prediction": "green", "lookup": "cyan", "draft": "blue", "forced": "yellow"}
_LONG_PROMPT = 256


def write(text: str, colour: str | None = None, *, dim: bool = False) -> None:
    """Exact UTF-8 bytes to a pipe. On a terminal, control characters are shown rather than obeyed."""
    if sys.stdout.isatty():
        text = re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], text)
    styled = typer.style(text, fg=colour, dim=dim or None) if colour or dim else text
    sys.stdout.buffer.write(styled.encode(errors="surrogateescape"))
    sys.stdout.buffer.flush()


def note(text: str) -> None:
    print(text, file=sys.stderr)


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


def chunks(stream: "Stream") -> Iterator[Chunk]:
    """The stream's chunks, with a bar while a long prompt is read."""
    with progress_bar() as bar:
        task = bar.add_task("Reading the prompt", visible=False)
        stream.on_prefill(
            lambda done, total: bar.update(task, completed=done, total=total, visible=total > _LONG_PROMPT)
        )
        first = next(stream, None)
    if first:
        yield first
        yield from stream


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


def chart(probabilities: dict[str, float], most: int = 20) -> str:
    from rich.cells import cell_len, set_cell_size

    shown = list(probabilities.items())[:most]
    width = min(max(cell_len(option) for option, _ in shown), 36)
    lines = []
    for option, share in shown:
        full, part = divmod(round(share * 32 * 8), 8)
        lines.append(f"{set_cell_size(option, width)} {share:6.1%} {'█' * full}{' ▏▎▍▌▋▊▉'[part]}".rstrip())
    if hidden := len(probabilities) - len(shown):
        lines.append(f"and {hidden:,} more")
    return "\n".join(lines) + "\n"
