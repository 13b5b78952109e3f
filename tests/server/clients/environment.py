"""A cached virtual environment with the clients in it."""

import hashlib
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from tools.assets import CACHE

REQUIREMENTS = Path(__file__).with_name("requirements.txt")


def python():
    folder = CACHE / f"clients-{hashlib.sha256(REQUIREMENTS.read_bytes()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):  # Another worker may be building it, and --clear would take its files away.
        if not (folder / "ready").exists():
            subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
            install = ["-m", "pip", "install", "--quiet", "--no-compile", "--requirement", REQUIREMENTS]
            subprocess.run([folder / "bin/python", *install], check=True)
            (folder / "ready").touch()
    return folder / "bin/python"
