"""`tokentree vllm`."""

import os
from typing import Annotated

from typer import Argument

from . import display

PASS_THROUGH = {"ignore_unknown_options": True, "allow_interspersed_args": False}
"""The parser's settings that leave vLLM's flags alone."""


def vllm(
    arguments: Annotated[list[str], Argument(metavar="MODEL [FLAGS]", help="As for `vllm serve`.")],
) -> None:
    """Run stock `vllm serve` with the plug-in for predicted outputs."""
    from ..vllm.launch import installed, launch

    command, warning = launch(arguments, installed())
    if warning:
        display.note(f"warning: {warning}")
    os.execv(command[0], command)
