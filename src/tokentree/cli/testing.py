"""`edit --test`: the user's command, run on the edited files."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial

from .. import InputError

_KEPT_BYTES = 8000
_NOT_RUN = 126, 127  # What a shell answers for a command that it cannot run, or find.


def complaint(command: str) -> str | None:
    """The end of what `command` printed, if it failed."""
    # Python would take the bytecode of a try for that of the next, if they had one size and one second.
    settings = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    with subprocess.Popen(
        command,
        shell=True,
        env=settings,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        try:
            assert process.stdout
            output = b""
            for data in iter(partial(process.stdout.read, _KEPT_BYTES), b""):
                output = (output + data)[-_KEPT_BYTES:]
            status = process.wait()
        except BaseException:
            with suppress(ProcessLookupError):
                process.kill() if sys.platform == "win32" else os.killpg(process.pid, signal.SIGKILL)
            raise
    said = output.decode(errors="replace").strip()
    if status in _NOT_RUN:
        raise InputError(f"the command of --test could not be run, so nothing was changed: {said[-300:]}")
    return (said or f"{command} ended with status {status}") if status else None
