"""The `tokentree` command."""

import os
import sys
import warnings
from typing import Annotated

import typer

from .. import Error, __version__
from .choose import choose
from .decide import decide
from .display import note
from .edit import edit
from .extract import extract
from .generate import generate
from .serve import serve
from .vllm import PASS_THROUGH, vllm

app = typer.Typer(
    help="Steer how a language model decodes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in generate, edit, decide, choose, extract, serve:
    app.command()(command)
app.command(context_settings=PASS_THROUGH)(vllm)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tokentree {__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    warnings.formatwarning = lambda message, *_: f"warning: {message}\n"
    try:
        app()
    except (Error, OSError, MemoryError) as error:
        note(f"error: {str(error) or 'out of memory'}")
        sys.exit(1)
