"""The agents' programs, cached outside the repository."""

import subprocess
from pathlib import Path

from tools.assets import CACHE, installed, make_venv

_NPM = {
    "codex": ("@openai/codex", "0.177.3"),
    "claude": ("@anthropic-ai/claude-code", "2.1.358"),
    "opencode": ("opencode-ai", "1.19.5"),
}
_AIDER = "0.86.2"


def install(name: str) -> Path:
    """The folder that has the program."""
    package, version = _NPM.get(name, ("aider-chat", _AIDER))
    home = CACHE / "agents" / f"{name}-{version}"

    def fill() -> None:
        if name in _NPM:
            command = ["npm", "install", "--silent", "--global", "--prefix", home, f"{package}@{version}"]
            subprocess.run([*command, f"--allow-scripts={package}"], check=True)
        else:
            make_venv(home, f"{package}=={version}")

    return installed(home, fill) / "bin"
