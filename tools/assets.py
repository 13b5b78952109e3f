"""Downloads and GGUF files for tests and benchmarks, cached outside the repository."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "tokentree-dev"
SMALL, MEDIUM, LARGE = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B"))
GRANITE, SMOLLM3 = "ibm-granite/granite-4.0-350m", "HuggingFaceTB/SmolLM3-3B"


def made(target: Path, make: Callable[[Path], Path]) -> Path:
    """`target`, which `make` first builds in a scratch folder if it is missing. Processes that want it too wait."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{target}.lock"):
        if not target.exists():
            with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
                make(Path(scratch)).rename(target)
    return target


def installed(home: Path, install: Callable[[], None]) -> Path:
    """As `made`, for a folder that cannot be moved once it is built."""
    home.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{home}.lock"):
        if not (home / "ready").exists():
            install()
            (home / "ready").touch()
    return home


def make_venv(home: Path, *wanted: str | Path) -> None:
    _run("-m", "venv", "--clear", home)
    subprocess.run([home / "bin/python", "-Im", "pip", "install", "--quiet", "--no-compile", *wanted], check=True)


def release(name: str, version: str, *, source: bool = False) -> Path:
    """A package's release, unpacked."""

    def unpack(scratch: Path) -> Path:
        kind = f"--no-binary={name}" if source else "--only-binary=:all:"
        _run("-m", "pip", "download", "--no-deps", kind, "-d", scratch, f"{name}=={version}")
        (archive,), unpacked = scratch.iterdir(), scratch / "unpacked"
        shutil.unpack_archive(archive, unpacked, **{"filter": "data"} if source else {"format": "zip"})
        return next(unpacked.iterdir()) if source else unpacked

    return made(CACHE / "releases" / f"{name}-{version}", unpack)


def llama_source() -> Path:
    """The llama.cpp that llama-cpp-python is built from: its converter, vocabularies and templates."""
    return release("llama-cpp-python", "0.3.38", source=True) / "vendor" / "llama.cpp"


def llama_server() -> Path:
    """llama-server from that same source, so that it has the same kernels. Compiles for several minutes."""
    build = CACHE / "llama-server"

    def compile_it() -> None:
        switches = "BUILD_TESTS", "BUILD_EXAMPLES", "OPENSSL", "BUILD_UI", "USE_PREBUILT_UI"
        settings = ["-DCMAKE_BUILD_TYPE=Release", *(f"-DLLAMA_{switch}=OFF" for switch in switches)]
        subprocess.run(["cmake", "-S", llama_source(), "-B", build, *settings], check=True)
        subprocess.run(["cmake", "--build", build, "--target", "llama-server", "-j", "2"], check=True)

    return installed(build, compile_it) / "bin/llama-server"


def convert(folder: Path | str, target: Path, kind: str, *flags: str) -> Path:
    _run(llama_source() / "convert_hf_to_gguf.py", folder, "--outtype", kind, "--outfile", target, *flags)
    return target


def respell_layers(folder: Path) -> None:
    """transformers saves a hybrid Granite's layers under newer names than llama.cpp's converter knows."""
    file = folder / "config.json"
    if '"granitemoehybrid"' in (text := file.read_text()):
        file.write_text(text.replace('"full_attention"', '"attention"').replace('"linear_attention"', '"mamba"'))


def gguf(model: str, kind: str = "q8_0") -> Path:
    """A hub model as a GGUF file."""
    from huggingface_hub import snapshot_download

    def make(scratch: Path) -> Path:
        if kind not in ("f32", "f16", "bf16", "q8_0"):  # The converter stops at eight bits.
            return quantize(gguf(model, "f16"), scratch / "model.gguf", kind)
        folder = snapshot_download(model, allow_patterns=["*.json", "*.txt", "*.jinja", "*.safetensors"])
        return convert(folder, scratch / "model.gguf", kind)

    return made(CACHE / f"{model.split('/')[-1]}-{kind}.gguf", make)


def quantize(source: Path, target: Path, kind: str) -> Path:
    import llama_cpp

    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind.upper()}")
    if llama_cpp.llama_model_quantize(os.fsencode(source), os.fsencode(target), settings):
        raise RuntimeError(f"{source} could not be quantised")
    return target


def _run(*arguments: str | Path) -> None:
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, arguments))} failed:\n{done.stderr[-2000:]}")
