"""A real model edits a real file, Python's own argparse.py, in memory. Run it with `make demo`."""

import argparse
import os
import sys
import time
from pathlib import Path

import tokentree

MODEL = os.environ.get("TOKENTREE_MODEL", "HuggingFaceTB/SmolLM3-3B")
FILE = Path(argparse.__file__)
INSTRUCTION = "In ArgumentParser.convert_arg_line_to_args, split the line with shlex.split."
BROKEN = "import nump", "The link is http:", "print('Hello, worl"


def is_right(source: str, result: tokentree.EditResult) -> bool:
    """Whether the edit changed that method's one line, added the import, and did nothing else."""
    expected = source.replace("return [arg_line]", "return shlex.split(arg_line)")
    return "\nimport shlex\n" in result.text and result.text.replace("import shlex\n", "", 1) == expected


def main() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # It would say that it misses torch.
    source = FILE.read_text(encoding="utf-8")
    print(f"Loading {MODEL} (the first run downloads and converts it)", flush=True)
    with tokentree.load(MODEL, dtype=None if ".gguf" in MODEL or ":" in MODEL else "int8") as model:
        print(f"\n{FILE.name}, {len(source.splitlines()):,} lines: {INSTRUCTION}\n", flush=True)
        start = time.perf_counter()
        result = model.edit(source, INSTRUCTION, filename=FILE.name)
        seconds, stats = time.perf_counter() - start, result.stats
        print(result.diff or "The model changed nothing.\n")
        right = is_right(source, result)
        print(f"The edit is {'right' if right else 'not the one that was asked for'}. It took {seconds:.1f} s.")
        print(
            f"The file has {len(model.tokenize(source)):,} tokens. The model read {stats.prompt_tokens} "
            f"and wrote {stats.completion_tokens}, in {stats.forward_passes} passes."
        )

        print(f"\n{'A prompt that ends inside a token':36}{'healing off':20}healed")
        for prompt in BROKEN:
            off, healed = (model.generate(prompt, max_tokens=4, heal=heal).text for heal in ("off", "auto"))
            print(f"{prompt:36}{off!r:20}{healed!r}", flush=True)
    sys.exit(0 if right else 1)


if __name__ == "__main__":
    main()
