"""`tokentree choose`."""

import hashlib
import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from .. import Choice, InputError
from ..chat.template import Filled
from . import display
from .files import read_options, read_prompt
from .flags import ChatFlags, ModelFlags, ThinkFlags, with_groups
from .gold import NO_ANSWER, Comparison
from .rows import InputRow, column_key
from .sheet import Result, ResultColumns
from .table import Job, TableFlags

_LOW_MASS = 0.05
_MOST_SHOWN = 1000  # Examples, since all go in every prompt.
_ADDED = "choice", "probability", "mass", "error", "setup"
_FIRST_SETTINGS = {"normalize", "calibrate", "prune", "deterministic", "means"}  # Those of version 0.1.0.


@with_groups
def choose(
    table: TableFlags,
    talk: ChatFlags,
    thinking: ThinkFlags,
    loading: ModelFlags,
    prompt: Annotated[str | None, Argument(help="With --input, a template such as 'Review: {text}'.")] = None,
    option: Annotated[list[str] | None, Option("--option", "-o", help="An option. Repeatable.")] = None,
    options_file: Annotated[Path | None, Option("--options", help="A file with one option on each line.")] = None,
    ignore_case: Annotated[bool, Option("--ignore-case", help="Count Yes and YES for yes.")] = False,
    normalize: Annotated[bool, Option("--normalize", help="Compare by log-probability per token.")] = False,
    calibrate: Annotated[bool, Option("--calibrate", help="Divide by the odds for an empty input.")] = False,
    prune: Annotated[bool, Option("--prune", help="Skip the options that cannot win.")] = False,
    deterministic: Annotated[bool, Option("--deterministic", help="Repeat exactly, even when quantised.")] = False,
    means: Annotated[str | None, Option(help="With --url: logprobs, bias or schema.  [default: the best]")] = None,
    probabilities: Annotated[bool, Option("--probabilities", help="In CSV, add a column for each option.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print the whole result as JSON.")] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print no statistics.")] = False,
) -> None:
    """Pick the likeliest continuation of a prompt of your own. `decide` writes the prompt for you."""
    from ..options import ChoiceOptions, labels

    options = [*(option or ()), *read_options(options_file)]
    if not options:
        raise InputError("give the options, as in --option yes --option no")
    labels(options, "options")
    given = {
        "ignore_case": ignore_case,
        "normalize": normalize,
        "calibrate": calibrate,
        "prune": prune,
        "deterministic": deterministic,
        "means": None if means == "auto" else means,
    }
    settings: dict[str, Any] = {name: value for name, value in given.items() if value} | thinking.options()
    ChoiceOptions.parse(settings)
    table.check(options_file)
    if table.source:
        job = _Classify(prompt, options, settings, table, talk, loading, wide=probabilities)
        job.run(table.source, as_json=as_json, quiet=quiet)
        return
    if table.examples:
        raise InputError("--examples goes with --input; for one prompt, write the examples into it")
    question = talk.prompt(read_prompt(prompt))
    result = loading.load().choose(question, options, **settings)
    if as_json:
        display.write_json(asdict(result))
    elif sys.stdout.isatty() and result.probabilities:
        display.write(display.chart(result.probabilities))
    else:
        display.write(f"{result.value}\n")
    if not quiet and result.mass is not None:
        doubt = "; the prompt may not lead to them" if result.mass + result.unscored < _LOW_MASS else ""
        left = f", and at most {result.unscored:.1%} is unscored" if result.unscored > 5e-4 else ""
        display.note(f"The options took {result.mass:.1%} of the model's probability{left}{doubt}.")


class _Classify(Job):
    verb = "classified"
    usual_column = ""

    def __init__(
        self,
        template: str | None,
        options: list[str],
        settings: dict[str, Any],
        table: TableFlags,
        talk: ChatFlags,
        loading: ModelFlags,
        *,
        wide: bool,
    ) -> None:
        super().__init__(template, table, loading)
        self.labels = options
        self._by_key = {column_key(option): option for option in reversed(options)}
        self._settings = settings
        self._talk = talk
        self._examples = [self._example(*one) for one in self.examples(most=_MOST_SHOWN)]
        self._mass, self._counted = 0.0, 0
        setups = [self.digest(options, talk.prompt(""), settings, self._examples)]
        if not self._examples and settings.keys() <= _FIRST_SETTINGS:
            setups.append(self._first_digest())
        shares = [f"p({option})" for option in dict.fromkeys(options)] if wide else []
        self.layout = ResultColumns([*_ADDED[:3], *shares, *_ADDED[3:]], [*_ADDED, "probabilities"], setups)

    def answer(self, rows: Iterable[InputRow]) -> Iterator[Result | Exception]:
        settings = self._settings | ({"calibrate": self._prompt({})} if self._settings.get("calibrate") else {})
        prompts: Any = (None if row.problem else self._prompt(row.tidy) for row in rows)
        choices = self.loading.load().choose_many(prompts, self.labels, on_error="return", **settings)
        return (one if isinstance(one, Exception) else _result(one) for one in choices)

    def compare(self, result: Result, gold: Any) -> dict[str, Comparison]:
        if result.get("error"):
            return {"": Comparison(self.label(gold), NO_ANSWER)}
        share = result["probability"]
        return {"": Comparison(self.label(gold), result["choice"], None if share in (None, "") else float(share))}

    def count(self, row: InputRow, result: Result) -> None:
        super().count(row, result)
        if result.get("mass") not in (None, ""):
            self._mass += float(result["mass"])
            self._counted += 1

    def report(self, *, quiet: bool) -> None:
        super().report(quiet=quiet)
        if self._counted and (mean := self._mass / self._counted) < _LOW_MASS:
            flags = "--examples" if "ignore_case" in self._settings else "--ignore-case or --examples"
            display.note(
                f"warning: the options took a mean mass of {mean:.2g}, so the prompt may not lead to them; "
                f"name them in the prompt, or try {flags}"
            )

    def label(self, answer: Any) -> str:
        text = super().label(answer)
        return text if text in self.labels else self._by_key.get(column_key(text), text)

    def _example(self, row: InputRow, answer: Any) -> tuple[dict[str, str], str]:
        if (label := self.label(answer)) not in self.labels:
            raise InputError(f"--examples, line {row.line}: {label!r:.60} is not one of the options")
        return row.tidy, label

    def _prompt(self, values: Mapping[str, str]) -> Any:
        """In a chat each example is an earlier turn. In plain text it is an earlier paragraph."""
        prompt = self._talk.prompt(filled := self.template.fill(values))
        shown = [(self.template.fill(one), label) for one, label in self._examples]
        if isinstance(prompt, str):
            gap = "" if filled.texts[-1][-1:].isspace() else " "
            texts = [text for one, _ in shown for text in (*one.texts, gap, "\n\n")]
            given = [value for one, label in shown for value in (*one.values, "", label, "")]
            return Filled([*texts, *filled.texts], [*given, *filled.values])
        turns = [
            {"role": role, "content": content}
            for text, label in shown
            for role, content in (("user", text), ("assistant", label))
        ]
        return [*prompt[:-1], *turns, prompt[-1]]

    def _first_digest(self) -> str:
        """The digest that version 0.1.0 wrote. It left out some settings, so those cannot be checked."""
        flags = [self._settings.get(name, False) for name in ("normalize", "calibrate")]
        talk = {"chat": self._talk.chat, "system": self._talk.system}
        setup = [self.loading.model, self.loading.url, self.source, self.labels, talk, *flags]
        return f"s{hashlib.sha256(json.dumps(setup).encode()).hexdigest()[:7]}"


def _result(choice: Choice) -> Result:
    shares = {option: round(share, 4) for option, share in choice.probabilities.items()}
    return {
        "choice": choice.value,
        "probability": shares.get(choice.value),
        "mass": choice.mass and float(f"{choice.mass:.3g}"),
        "probabilities": shares,
        **{f"p({option})": share for option, share in shares.items()},
    }
