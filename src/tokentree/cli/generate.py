"""`tokentree generate`."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..results import Completion, TokenLogprob
from . import display
from .files import read_prompt, read_text
from .flags import DecodingFlags, ModelFlags, with_groups

_HEAL_SPELLINGS = {"0": "off", "1": "last", "d1": "dynamic-once", "d": "dynamic"}


@with_groups
def generate(
    loading: ModelFlags,
    decoding: DecodingFlags,
    prompt: Annotated[str | None, Argument(help="Text to continue.  [default: standard input]")] = None,
    chat: Annotated[bool, Option("--chat", help="Send the prompt as a user message.")] = False,
    system: Annotated[str | None, Option(help="A system message. Implies --chat.")] = None,
    prediction: Annotated[Path | None, Option(help="A file with the expected output.")] = None,
    suffix: Annotated[str | None, Option(help="The text after the cursor, for infill models.")] = None,
    heal: Annotated[
        str, Option(help="auto, exact, off, last (1), dynamic-once (d1), dynamic (d) or rollback-N (rN).")
    ] = "auto",
    stop: Annotated[list[str] | None, Option(help="End before this text. Repeatable.")] = None,
    n: Annotated[int, Option("-n", "--n", help="How many results.")] = 1,
    logprobs: Annotated[int | None, Option(help="Runners-up to list for each token. Implies --json.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the whole result as JSON.")] = False,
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
    )
    text = read_prompt(prompt)
    messages = [{"role": "system", "content": system}] * (system is not None) + [{"role": "user", "content": text}]
    as_json |= logprobs is not None
    stream = loading.load().stream(messages if chat or system is not None else text, **options)
    for chunk in display.chunks(stream):
        if n == 1 and not as_json:
            display.write(chunk.text, display.COLOURS.get(chunk.source) if color else None)
    result = stream.result
    if as_json:
        whole = {
            "heal": result.heal,
            "stats": asdict(result.stats),
            "alternatives": list(map(_plain, result.alternatives)),
        }
        display.write(json.dumps(_plain(result) | whole, ensure_ascii=False) + "\n")
    elif n > 1:
        for number, one in enumerate(result.alternatives, 1):
            display.write(f"--- {number} ---\n{one.text}\n")
    elif not result.text.endswith("\n") and (sys.stdout.isatty() or not quiet):
        display.note("")
    if not quiet:
        cut = " (cut short; raise --max-tokens for more)" * (result.finish_reason == "length")
        display.note(display.summary(result.stats) + cut)


def _plain(result: Completion) -> dict[str, Any]:
    fields = {name: getattr(result, name) for name in ("text", "tokens", "finish_reason", "logprob", "score")}
    return fields | {"logprobs": None if result.logprobs is None else list(map(_token, result.logprobs))}


def _token(token: TokenLogprob) -> dict[str, Any]:
    top = {"top": list(map(_token, token.top))} if token.top else {}
    return {"token": token.token, "text": token.text, "logprob": token.logprob, **top}
