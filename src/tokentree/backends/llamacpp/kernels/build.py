"""Compiles the kernels on their first use, against the installed llama.cpp, and keeps the library in a cache.

pip builds llama.cpp from source, so whoever has it has a compiler, and tokentree itself stays pure Python.
"""

import hashlib
import os
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distribution
from pathlib import Path

from ...machine import cache_folder

SOURCES = Path(__file__).parent
# Nothing here follows the building machine, and no multiplication is fused unless the source says so.
_FLAGS = "-std=c++17 -O2 -ftree-vectorize -mavx2 -mfma -mf16c -ffp-contract=off -fPIC -fvisibility=hidden -pthread"
AVX512_FLAGS = "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mavx512vnni"
"""For a processor that has them all. The library's name follows its flags, so a lesser one never loads it."""


class UnavailableError(Exception):
    """Its message says why the kernels cannot be used here."""


def build(more_flags: Sequence[str] = ()) -> Path:
    """The library. It names no folder, so it binds to the ggml that the process has loaded by then."""
    flags = [*_FLAGS.split(), *more_flags]
    sources = sorted(file for file in SOURCES.iterdir() if file.suffix in (".cpp", ".h"))
    digest = hashlib.sha256(repr(flags).encode() + b"".join(file.read_bytes() for file in sources)).hexdigest()
    library = cache_folder() / "kernels" / f"{digest[:24]}.so"
    if library.exists():
        return library
    flags.append(f"-I{_installed('ggml.h').parent}")
    ggml = [str(_installed(f"libggml-{part}.so")) for part in ("cpu", "base")]
    try:
        library.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=library.parent, prefix="partial-") as scratch:
            objects = {file: f"{scratch}/{file.stem}.o" for file in sources if file.suffix == ".cpp"}
            with ThreadPoolExecutor() as pool:
                list(pool.map(lambda file: _compile(*flags, "-c", str(file), "-o", objects[file]), objects))
            _compile(*flags, "-shared", *objects.values(), *ggml, "-o", f"{scratch}/library")
            Path(scratch, "library").rename(library)
    except OSError as error:
        raise UnavailableError(
            f"{library.parent} cannot be written ({error}); TOKENTREE_CACHE names another"
        ) from error
    return library


def _compile(*arguments: str) -> None:
    compiler = os.environ.get("CXX") or "c++"
    try:
        done = subprocess.run(
            [*shlex.split(compiler), *arguments], capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise UnavailableError(f"there is no C++ compiler ({error}); install one, or name it in CXX") from error
    if done.returncode:
        raise UnavailableError(f"{compiler} could not compile them: {done.stderr.strip()[:500]}")


def _installed(name: str) -> Path:
    binding = distribution("llama-cpp-python")
    for file in binding.files or ():
        if file.name == name:
            return Path(str(binding.locate_file(file)))
    raise UnavailableError(f"llama-cpp-python was installed without {name}")
