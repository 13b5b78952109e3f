"""`tokentree generate`."""

import json
import sys
from collections import deque
from collections.abc import Iterable
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from .. import Chunk, Completion, TokenLogprob, TraceStep
from . import display
from .files import read_prompt, read_text
from .flags import BeamFlags, ChatFlags, DecodingFlags, FormatFlags, ModelFlags, ThinkFlags, with_groups
from .tree import draw

_HEAL_SPELLINGS = {"0": "off", "1": "last", "d1": "dynamic-once", "d": "dynamic"}


@with_groups
def generate(
    talk: ChatFlags,
    form: FormatFlags,
    thinking: ThinkFlags,
    search: BeamFlags,
    decoding: DecodingFlags,
    loading: ModelFlags,
    prompt: Annotated[str | None, Argument(help="Text to continue.  [default: standard input]")] = None,
    prediction: Annotated[Path | None, Option(help="A file with the expected output.")] = None,
    suffix: Annotated[str | None, Option(help="The text after the cursor, for infill models.")] = None,
    heal: Annotated[
        str, Option(help="auto, exact, off, last (1), dynamic-once (d1), dynamic (d) or rollback-N (rN).")
    ] = "auto",
    stop: Annotated[list[str] | None, Option(help="End before this text. Repeatable.")] = None,
    n: Annotated[int, Option("-n", "--n", help="How many results.")] = 1,
    logprobs: Annotated[int | None, Option(help="Runners-up to list for each token. Implies --json.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the whole result as JSON.")] = False,
    tree: Annotated[bool, Option("--tree", help="Draw the search, pruned branches dimmed.")] = False,
    color: Annotated[bool, Option("--color", help="Colour the text by where it came from.")] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print no statistics.")] = False,
) -> None:
    """Continue a prompt, or answer it with --chat."""
    options = decoding.options(
        prediction=read_text(prediction) if prediction else None,
        suffix=suffix,
        heal=f"rollback-{heal[1:]}" if heal[:1] == "r" and heal[1:].isdigit() else _HEAL_SPELLINGS.get(heal, heal),
        stop=stop,
        n=n,
        logprobs=logprobs,
        trace=tree,
        **form.options(),
        **thinking.options(),
        **asdict(search),
    )
    question = talk.prompt(read_prompt(prompt))
    as_json |= logprobs is not None
    stream = loading.load().stream(question, **options)
    if n == 1 and not as_json and not tree:
        _print_chunks(display.chunks(stream), color=color, quiet=quiet)
    else:
        deque(display.chunks(stream), maxlen=0)  # Reading the chunks shows the bar for a long prompt.
    result = stream.result
    if as_json:
        whole: dict[str, Any] = {"heal": result.heal, "means": result.means, "stats": asdict(result.stats)}
        whole["alternatives"] = list(map(_plain, result.alternatives))
        display.write(json.dumps(_plain(result) | whole, ensure_ascii=False) + "\n")
    elif n > 1 or tree:
        for number, one in enumerate(result.alternatives, 1):
            if one.trace and (number == 1 or not search.beams):
                _print_tree(one.trace, dims=color or sys.stdout.isatty())
            score = "" if one.score is None else f" (score {one.score:.3f})"
            if one.reasoning and options.get("think") is not None and not quiet:
                display.note(_printable(f"--- reasoning {number} ---\n{one.reasoning}"))
            display.write(f"--- {number}{score} ---\n{one.text}\n")
    elif not result.text.endswith("\n") and (sys.stdout.isatty() or not quiet):
        display.note("")
    if not quiet:
        cut = " (cut short; raise --max-tokens for more)" if result.finish_reason == "length" else ""
        display.note(display.summary(result.stats) + cut)


def _print_chunks(chunks: Iterable[Chunk], *, color: bool, quiet: bool) -> None:
    """The text goes to standard output, and reasoning to standard error, so that a pipe gets the answer alone."""
    for kind, run in groupby(chunks, lambda chunk: chunk.kind):
        if kind == "text":
            for chunk in run:
                display.write(chunk.text, display.COLOURS.get(chunk.source) if color else None)
        elif not quiet:
            for chunk in run:
                print(_printable(chunk.text), end="", file=sys.stderr, flush=True)
            display.note("\n")


def _printable(text: str) -> str:
    """With control characters shown, so that a terminal does not obey them."""
    return "".join(one if one.isprintable() or one in "\n\t" else ascii(one)[1:-1] for one in text)


def _print_tree(trace: list[TraceStep], *, dims: bool) -> None:
    for guides, label, kept in draw(trace):
        display.write(guides)
        display.write(label if kept or dims else f"{label} (pruned)", dim=dims and not kept)
        display.write("\n")


def _plain(result: Completion) -> dict[str, Any]:
    fields = {name: getattr(result, name) for name in ("text", "tokens", "finish_reason", "logprob", "score")}
    if result.reasoning:
        fields["reasoning"] = result.reasoning
    if result.finish_reason == "stop" and result.value is not None:
        fields["value"] = result.value
    if result.trace is not None:
        fields["trace"] = [step.plain() for step in result.trace]
    return fields | {"logprobs": None if result.logprobs is None else list(map(_token, result.logprobs))}


def _token(token: TokenLogprob) -> dict[str, Any]:
    top = {"top": list(map(_token, token.top))} if token.top else {}
    return {"token": token.token, "text": token.text, "logprob": token.logprob, **top}
