"""How often an edit is right: by parts, by rewriting the whole file, and by search-and-replace blocks."""

import argparse
import difflib
import json
import re
import time
import warnings
from collections.abc import Callable
from typing import Any

import tokentree
from tools.assets import CACHE, GRANITE, gguf

from .common import table
from .edit_tasks import Task, tasks

BLOCKS = """You edit files. Reply only with one or more blocks like this one:

<<<<<<< SEARCH
a few lines copied exactly from the file
=======
the lines to put in their place
>>>>>>> REPLACE"""
_BLOCK = re.compile(r"<+ SEARCH\n(.*?)\n=======\n(.*?)\n?>+ REPLACE", re.DOTALL)


class NotAppliedError(Exception):
    pass


def by_parts(model: tokentree.Model, task: Task, options: dict[str, Any]) -> str:
    result = model.edit(task.text, task.instruction, filename=task.filename, **options)
    lines = task.text.splitlines(keepends=True)
    for change in reversed(result.changes):
        span = slice(change.line - 1, change.line - 1 + len(change.old.splitlines()))
        assert "".join(lines[span]) == change.old
        lines[span] = [change.new]
    assert "".join(lines) == result.text, "a byte changed outside the reported changes"
    return result.text


def whole_file(model: tokentree.Model, task: Task, options: dict[str, Any]) -> str:
    """To save time, the answer is ended as soon as it can no longer be right."""
    written, complete = "", False

    def is_lost(chunk: tokentree.Chunk) -> bool:
        nonlocal written, complete
        written += chunk.text
        if "\n" not in chunk.text or complete:
            return False
        complete = task.is_right(written.rsplit("\n```", 1)[0])  # A remark may follow the right text.
        return not complete and not task.could_become_right(written.rstrip("`\n"))

    try:
        return model.edit(task.text, task.instruction, scope="whole", check=False, on_chunk=is_lost, **options).text
    except tokentree.IncompleteError as error:
        return error.text


def search_and_replace(model: tokentree.Model, task: Task, options: dict[str, Any]) -> str:
    """The answer is begun for the model. Each block applies to its first match, whatever its indentation."""
    begun = "<<<<<<< SEARCH\n"
    messages = [
        {"role": "system", "content": BLOCKS},
        {"role": "user", "content": f"{task.filename}\n````\n{task.text}````\n\n{task.instruction}"},
        {"role": "assistant", "content": begun},
    ]
    blocks, text = _BLOCK.findall(begun + model.generate(messages, max_tokens=400, **options).text), task.text
    if not blocks:
        raise NotAppliedError("no block")
    for old, new in blocks:
        found = re.search(r"\n[ \t]*".join(re.escape(line.strip()) for line in old.strip().split("\n")), text)
        if not found:
            raise NotAppliedError("no match")
        margin = text[text.rfind("\n", 0, found.start()) + 1 : found.start()]
        missing = "" if margin.strip() else margin[len(old) - len(old.lstrip(" \t")) :]
        text = text[: found.start()] + new.strip().replace("\n", f"\n{missing}") + text[found.end() :]
    return text


METHODS: dict[str, Callable[[tokentree.Model, Task, dict[str, Any]], str]] = {
    "parts": by_parts,
    "whole": whole_file,
    "blocks": search_and_replace,
}


def outcome(model: tokentree.Model, method: str, task: Task, options: dict[str, Any]) -> dict[str, str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            text = METHODS[method](model, task, options)
    except tokentree.ContextError:
        return {"outcome": "too long"}
    except (tokentree.EditError, tokentree.IncompleteError, NotAppliedError) as error:
        return {"outcome": "refused", "detail": str(error)}
    diff = "".join(difflib.unified_diff(task.text.splitlines(True), text.splitlines(True), n=0))
    return {"outcome": "right" if task.is_right(text) else "wrong" if diff else "unchanged", "detail": diff[:2000]}


def report(title: str, records: list[dict[str, Any]]) -> None:
    rows = []
    for method in dict.fromkeys(record["method"] for record in records):
        own = [record for record in records if record["method"] == method]
        groups = [
            own,
            *([one for one in own if one["place"] == place] for place in ("named", "unnamed", "several")),
        ]
        shares = [f"{sum(one['outcome'] == 'right' for one in group)} of {len(group)}" for group in groups]
        others = [
            sum(one["outcome"] == kind for one in own) for kind in ("wrong", "unchanged", "refused", "too long")
        ]
        rows.append([method, *shares, *others])
    table(title, ["", "right", "named", "unnamed", "several", "wrong", "unchanged", "refused", "too long"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=GRANITE)
    parser.add_argument("--kind", default="q8_0", help="a GGUF type, or int8")
    parser.add_argument("--methods", nargs="+", default=list(METHODS), choices=list(METHODS))
    parser.add_argument("--every", type=int, default=1, help="take every Nth task")
    parser.add_argument("--baseline-lines", type=int, default=3000, help="run the baselines on files up to this")
    parser.add_argument("--resume", action="store_true", help="keep the results of an earlier run")
    arguments = parser.parse_args()
    name, int8 = f"{arguments.model.split('/')[-1]}-{arguments.kind}", arguments.kind == "int8"
    source, log = arguments.model if int8 else gguf(arguments.model, arguments.kind), CACHE / f"edit-{name}.jsonl"
    records = list(map(json.loads, log.read_text().splitlines())) if arguments.resume and log.exists() else []
    with tokentree.load(source, device="cpu", context=8192, dtype="int8" if int8 else None) as model:
        for method in arguments.methods:
            for task in tasks()[:: arguments.every]:
                done = any((one["method"], one["task"]) == (method, task.instruction) for one in records)
                if done or (method != "parts" and task.text.count("\n") > arguments.baseline_lines):
                    continue
                start = time.process_time()
                record = {"method": method, "task": task.instruction, "place": task.place}
                records.append(record | outcome(model, method, task, {"think": False}))
                log.write_text("".join(f"{json.dumps(one)}\n" for one in records))
                print(
                    f"{method:7}{records[-1]['outcome']:10}{time.process_time() - start:4.0f} s", task.instruction
                )
    report(f"{name}, all tasks", records)
    ran = [one["task"] for one in records if one["outcome"] != "too long"]
    report("The tasks that every method ran", [one for one in records if ran.count(one["task"]) == len(METHODS)])


if __name__ == "__main__":
    main()
