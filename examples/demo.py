"""A real model edits a real file, with and without the prediction. Run it with `make demo`."""

import difflib
import os
import sys
from pathlib import Path

import tokentree

MODEL = os.environ.get("TOKENTREE_MODEL", "HuggingFaceTB/SmolLM2-1.7B-Instruct")
FILE = Path(__file__).with_name("inventory.py")
BROKEN = "import nump", "The link is http:", "print('Hello, worl"
INSTRUCTION = "Rename qty to quantity everywhere."


def speed(result: tokentree.Completion) -> float:
    return result.stats.completion_tokens / result.stats.decode_seconds


def main() -> None:
    source = FILE.read_text()
    print(f"Loading {MODEL} (the first run downloads it)", flush=True)
    with tokentree.load(MODEL) as model:
        print(f"\n{'A prompt that ends inside a token':36}{'healing off':20}healed")
        for prompt in BROKEN:
            off, healed = (model.generate(prompt, max_tokens=4, heal=heal).text for heal in ("off", "auto"))
            print(f"{prompt:36}{off!r:20}{healed!r}", flush=True)

        print(f"\n{FILE.name}: {INSTRUCTION}\n", flush=True)
        fast = model.edit(source, INSTRUCTION)
        lines = source.splitlines(keepends=True), fast.text.splitlines(keepends=True)
        sys.stdout.writelines(difflib.unified_diff(*lines, "before", "after", n=1))
        right = fast.text == source.replace("qty", "quantity")
        print(f"\nThe diff is {'exactly' if right else 'not exactly'} the rename.")
        print("Now the same edit, one token at a time...\n", flush=True)
        plain = model.edit(source, INSTRUCTION, prediction="", lookup=False)

    for name, result in ("with the prediction", fast), ("without", plain):
        stats = result.stats
        print(
            f"{name:>20}: {stats.completion_tokens} tokens in {stats.forward_passes:3} passes, "
            f"{stats.decode_seconds:5.1f} s, {speed(result):5.1f} tokens/s"
        )
    same = "the same text" if fast.text == plain.text else "text that differs by rounding"
    print(f"\nDecoding is {speed(fast) / speed(plain):.1f}x as fast, with {same}.")
    print(f"Reading the prompt adds {fast.stats.prefill_seconds:.1f} s either way.")


if __name__ == "__main__":
    main()
