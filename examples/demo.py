"""`make demo`: a real model edits Python's own argparse.py, in memory, and the result is checked by running it."""

import argparse
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import tokentree

MODEL = os.environ.get("TOKENTREE_MODEL", "HuggingFaceTB/SmolLM3-3B")
FILE = Path(argparse.__file__)
INSTRUCTION = "Make convert_arg_line_to_args split the line at commas. In _read_args_from_files, skip empty lines."
BROKEN = "import nump", "The link is http:", "print('Hello, worl"


def complaint(source: str) -> str | None:
    """Runs the module, and says what is wrong with it. It behaves rightly only if both methods have changed."""
    module: dict[str, Any] = {"__name__": "edited"}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "arguments")
        file.write_text("red,green\n\nblue\n", encoding="utf-8")
        try:
            exec(source, module)
            parser = module["ArgumentParser"](fromfile_prefix_chars="@")
            parser.add_argument("colours", nargs="*")
            found = parser.convert_arg_line_to_args("a,b"), parser.parse_args([f"@{file}"]).colours
        except Exception as error:
            return repr(error)
    expected = ["a", "b"], ["red", "green", "blue"]
    return None if found == expected else f"it gives {found}, and not {expected}"


def main() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # It would say that it misses torch.
    source = FILE.read_text(encoding="utf-8")
    print(f"Loading {MODEL} (the first run downloads and converts it)", flush=True)
    with tokentree.load(MODEL, dtype=None if ".gguf" in MODEL or ":" in MODEL else "int8") as model:
        print(f"\n{FILE.name}, {len(source.splitlines()):,} lines: {INSTRUCTION}\n", flush=True)
        print(f"Before the edit, running it fails: {complaint(source)}\n", flush=True)
        start = time.perf_counter()
        result = model.edit(source, INSTRUCTION, filename=FILE.name, verify=complaint)
        seconds, stats = time.perf_counter() - start, result.stats
        print(result.diff)
        print(f"The edited module ran and passed. It took {seconds:.1f} s to change {' and '.join(result.parts)}.")
        print(
            f"The file has {len(model.tokenize(source)):,} tokens. The model read "
            f"{stats.prompt_tokens - stats.cached_tokens:,} and wrote {stats.completion_tokens}."
        )

        print(f"\n{'A prompt that ends inside a token':36}{'healing off':20}healed")
        for prompt in BROKEN:
            off, healed = (model.generate(prompt, max_tokens=4, heal=heal).text for heal in ("off", "auto"))
            print(f"{prompt:36}{off!r:20}{healed!r}", flush=True)


if __name__ == "__main__":
    main()
