"""How often a real model's edit is right: on CanItEdit, on moves of methods, and on tasks of our own."""

import argparse
import difflib
import hashlib
import json
import pickle
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import tokentree
from tokentree.tasks.edit import edit_files
from tools.assets import CACHE, SMOLLM3, gguf

from ..common import table
from .public import canitedit, moves
from .tasks import tasks

OUTCOMES = "right", "wrong", "unchanged", "refused"


class Replay(list):
    """A finished stream."""

    def __init__(self, result: tokentree.Completion) -> None:
        self.result = result

    def on_prefill(self, _: object) -> None:
        pass


class Remembering:
    """Answers each request once, and keeps the answer on disk.

    Methods that ask the same thus get the same, which pairs their results, and a run that was stopped resumes.
    """

    def __init__(self, model: tokentree.Model, folder: Path) -> None:
        self.context, self.tokenizer, self.predicts = model.context, model.tokenizer, model.predicts
        self._model, self._folder = model, folder
        folder.mkdir(parents=True, exist_ok=True)

    def stream(self, messages: Any, **options: Any) -> Any:
        return nullcontext(Replay(self._once("generate", messages, **options)))

    def choose_many(self, prompts: Any, options: Any, **settings: Any) -> Any:
        return (self._once("choose", prompt, options, **settings) for prompt in prompts)

    def _once(self, method: str, *arguments: Any, **options: Any) -> Any:
        file = self._folder / hashlib.sha256(repr((arguments, sorted(options.items()))).encode()).hexdigest()
        if file.exists():
            return pickle.loads(file.read_bytes())
        result = getattr(self._model, method)(*arguments, **options)
        file.write_bytes(pickle.dumps(result))
        return result


def attempt(model: Remembering, task: Any, text: str, **options: Any) -> dict[str, Any]:
    """The seed holds the budget to a CPU's, however fast this machine is."""
    try:
        new = edit_files(model, {task.filename: text}, task.instruction, seed=0, **options)[task.filename].text
    except (tokentree.EditError, tokentree.IncompleteError, tokentree.ContextError) as error:
        return {"outcome": "refused", "detail": str(error)}
    diff = "".join(difflib.unified_diff(text.splitlines(True), new.splitlines(True), n=0))
    return {
        "outcome": "unchanged" if not diff else "right" if task.is_right(new) else "wrong",
        "detail": diff,
        "text": new,
    }


def run(model: Remembering, task: Any, methods: list[str]) -> list[dict[str, Any]]:
    results = {"edit": attempt(model, task, task.text)}
    if "whole" in methods:
        results["whole file"] = attempt(model, task, task.text, scope="whole", check=False)
    if "verify" in methods:
        results["edit with verify"] = attempt(
            model, task, task.text, verify=lambda new: task.complaint(*new.values())
        )
    if "again" in methods and results["edit"]["outcome"] == "right":
        results["asked again"] = attempt(model, task, results["edit"]["text"])
    print(*(f"{one['outcome']:10}" for one in results.values()), repr(task.instruction[:80]), flush=True)
    facts = {"task": task.instruction, "lines": task.text.count("\n"), "text": None}
    return [one | facts | {"method": method} for method, one in results.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", help="own, de, zh, moves, or CanItEdit as a file of gzipped JSON Lines")
    parser.add_argument("--also", nargs="+", default=[], choices=["whole", "verify", "again"])
    parser.add_argument("--first", type=int, default=0, help="of our own tasks, 0 takes the 25 and 1 the other 25")
    parser.add_argument("--model", default=SMOLLM3)
    parser.add_argument("--kind", default="q4_k_m", help="the GGUF type")
    parser.add_argument("--workers", type=int, default=4, help="tasks that share passes")
    arguments = parser.parse_args()
    if arguments.tasks in ("own", "de", "zh"):
        own = tasks()[arguments.first :: 2]
        chosen = [replace(one, instruction=one.translations.get(arguments.tasks, one.instruction)) for one in own]
    else:
        chosen = moves(20, arguments.first) if arguments.tasks == "moves" else canitedit(Path(arguments.tasks))
    file = gguf(arguments.model, arguments.kind)
    folder = CACHE / f"edits-{file.stem}"
    with tokentree.load(file, device="cpu", context=16384) as loaded, ThreadPoolExecutor(arguments.workers) as pool:
        model = Remembering(loaded, folder)
        records = [one for own in pool.map(lambda task: run(model, task, arguments.also), chosen) for one in own]
    log = folder / f"{Path(arguments.tasks).name}-{arguments.first}.jsonl"
    log.write_text("".join(f"{json.dumps(one)}\n" for one in records), encoding="utf-8")
    rows = []
    for method in dict.fromkeys(one["method"] for one in records):
        for name, least in ("all", 0), ("over 40 lines", 41):
            counts = Counter(one["outcome"] for one in records if one["method"] == method and one["lines"] >= least)
            rows.append([method, name, counts.total(), *(counts[outcome] for outcome in OUTCOMES)])
    table(f"{file.stem}; each result is in {log}", ["", "files", "tasks", *OUTCOMES], rows)


if __name__ == "__main__":
    main()
