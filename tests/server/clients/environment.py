"""A cached virtual environment with the clients in it."""

import hashlib
from pathlib import Path

from tools.assets import CACHE, installed, make_venv

REQUIREMENTS = Path(__file__).with_name("requirements.txt")


def python():
    folder = CACHE / f"clients-{hashlib.sha256(REQUIREMENTS.read_bytes()).hexdigest()[:12]}"
    return installed(folder, lambda: make_venv(folder, "--requirement", REQUIREMENTS)) / "bin/python"
