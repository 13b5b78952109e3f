"""`tokentree generate`."""

import sys
from collections.abc import Iterable
from dataclasses import asdict
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from .. import Chunk, Completion, TokenLogprob
from . import display
from .files import read_prompt, read_text
from .flags import BeamFlags, ChatFlags, DecodingFlags, ModelFlags, ThinkFlags, with_groups
from .tree import print_tree

_HEAL_SPELLINGS = {"0": "off", "1": "last", "d1": "dynamic-once", "d": "dynamic"}
_COLOURS = {"healed": "magenta", "prediction": "green", "lookup": "cyan", "draft": "blue", "forced": "yellow"}
_LONG_PROMPT = 256


@with_groups
def generate(
    talk: ChatFlags,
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
    regex: Annotated[str | None, Option(help="The output must match this.")] = None,
    schema: Annotated[str | None, Option(help="A JSON Schema: a file, or the JSON itself.")] = None,
    grammar: Annotated[Path | None, Option(help="A file with a Lark or GBNF grammar.")] = None,
    choices: Annotated[
        list[str] | None, Option("--choice", "--choices", help="The output is one of these. Repeatable.")
    ] = None,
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
        regex=regex,
        schema=schema if schema is None or schema.lstrip().startswith("{") else read_text(Path(schema)),
        grammar=read_text(grammar) if grammar else None,
        choices=choices,
        **thinking.options(),
        **asdict(search),
    )
    question = talk.prompt(read_prompt(prompt))
    as_json |= logprobs is not None
    stream = loading.load().stream(question, **options)
    with display.progress_bar() as bar:
        task = bar.add_task("Reading the prompt", visible=False)
        stream.on_prefill(
            lambda done, total: bar.update(task, completed=done, total=total, visible=total > _LONG_PROMPT)
        )
        first = list(islice(stream, 1))
    if n == 1 and not as_json and not tree:
        _print_chunks(chain(first, stream), color=color, quiet=quiet)
    result = stream.result
    if as_json:
        whole: dict[str, Any] = {"heal": result.heal, "means": result.means, "stats": asdict(result.stats)}
        whole["alternatives"] = list(map(_plain, result.alternatives))
        display.write_json(_plain(result) | whole)
    elif n > 1 or tree:
        for number, one in enumerate(result.alternatives, 1):
            if one.trace and (number == 1 or not search.beams):
                print_tree(one.trace, dims=color or sys.stdout.isatty())
            score = "" if one.score is None else f" (score {one.score:.3f})"
            if one.reasoning and options.get("think") is not None and not quiet:
                display.note(f"--- reasoning {number} ---\n{one.reasoning}")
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
                display.write(chunk.text, _COLOURS.get(chunk.source) if color else None)
        elif not quiet:
            for chunk in run:
                display.note(chunk.text, end="")
            display.note("\n")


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
