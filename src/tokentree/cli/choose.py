"""`tokentree choose`."""

import hashlib
import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from .. import Choice, InputError
from . import display
from .files import read_prompt, read_text
from .flags import ChatFlags, ModelFlags, ThinkFlags, with_groups
from .gold import NO_ANSWER, Comparison
from .rows import InputRow, as_text, column_key
from .sheet import ResultColumns
from .table import Job, Result, TableFlags, check_some_known, digest, exit_status, read_examples, run_table, tidy

if TYPE_CHECKING:
    from .. import Model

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

    listed = read_text(options_file).splitlines() if options_file else []
    options = [*(option or []), *filter(None, map(str.strip, listed))]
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
        job = _Classify(prompt or "{}", options, settings, table, talk, loading, wide=probabilities)
        failed = run_table(job, table, loading, as_json=as_json, quiet=quiet)
        job.warn_of_low_mass()
        exit_status(failed)
        return
    if table.examples:
        raise InputError("--examples goes with --input; for one prompt, write the examples into it")
    question = talk.prompt(read_prompt(prompt))
    result = loading.load().choose(question, options, **settings)
    if as_json:
        display.write(json.dumps(asdict(result), ensure_ascii=False) + "\n")
    else:
        display.write(
            display.chart(result.probabilities)
            if sys.stdout.isatty() and result.probabilities
            else f"{result.value}\n"
        )
    if not quiet and result.mass is not None:
        doubt = "; the prompt may not lead to them" if result.mass + result.unscored < _LOW_MASS else ""
        left = f", and at most {result.unscored:.1%} is unscored" if result.unscored > 5e-4 else ""
        display.note(f"The options took {result.mass:.1%} of the model's probability{left}{doubt}.")


class _Classify(Job):
    verb = "classified"

    def __init__(
        self,
        source: str,
        options: list[str],
        settings: dict[str, Any],
        table: TableFlags,
        talk: ChatFlags,
        loading: ModelFlags,
        *,
        wide: bool,
    ) -> None:
        from .. import Template

        self._template = Template(source)
        self.fields = self._template.fields
        if not self.fields:
            raise InputError("with --input the prompt is a template; put a column's name in it, as in {text}")
        self._options = options
        self._by_key = {column_key(option): option for option in reversed(options)}
        self._settings = settings
        self._talk = talk
        self._examples = [self._example(*one) for one in read_examples(table, self.fields, most=_MOST_SHOWN)]
        self._mass, self._counted = 0.0, 0
        setups = [digest(loading, source, options, talk.prompt(""), settings, self._examples)]
        if not self._examples and settings.keys() <= _FIRST_SETTINGS:
            setups.append(_first_digest(loading, source, options, talk, settings))
        shares = [f"p({option})" for option in dict.fromkeys(options)] if wide else []
        self.layout = ResultColumns([*_ADDED[:3], *shares, *_ADDED[3:]], [*_ADDED, "probabilities"], setups)

    def run(self, model: "Model", rows: Iterable[InputRow]) -> Iterator[Result | Exception]:
        settings = self._settings | ({"calibrate": self._prompt({})} if self._settings.get("calibrate") else {})
        prompts: Any = (None if row.problem else self._prompt(_tidy(row)) for row in rows)
        choices = model.choose_many(prompts, self._options, on_error="return", **settings)
        return (one if isinstance(one, Exception) else _result(one) for one in choices)

    def compare(self, result: Result, gold: Any) -> dict[str, Comparison]:
        if result.get("error"):
            return {"": Comparison(self._label(gold), NO_ANSWER)}
        share = result["probability"]
        return {"": Comparison(self._label(gold), result["choice"], None if share in (None, "") else float(share))}

    def check_gold(self, answers: Sequence[Any]) -> None:
        check_some_known(answers, lambda answer: self._label(answer) in self._options, self._options)

    def observe(self, result: Result) -> None:
        if result["mass"] not in (None, ""):
            self._mass += float(result["mass"])
            self._counted += 1

    def warn_of_low_mass(self) -> None:
        if self._counted and (mean := self._mass / self._counted) < _LOW_MASS:
            flags = "--examples" if "ignore_case" in self._settings else "--ignore-case or --examples"
            display.note(
                f"warning: the options took a mean mass of {mean:.2g}, so the prompt may not lead to them; "
                f"name them in the prompt, or try {flags}"
            )

    def _label(self, answer: Any) -> str:
        """The option that a cell means, whatever its letter case."""
        text = as_text(answer).strip()
        return text if text in self._options else self._by_key.get(column_key(text), text)

    def _example(self, row: InputRow, answer: Any) -> tuple[dict[str, str], str]:
        if (label := self._label(answer)) not in self._options:
            raise InputError(f"--examples, line {row.line}: {label!r:.60} is not one of the options")
        return _tidy(row), label

    def _prompt(self, values: Mapping[str, str]) -> Any:
        """In a chat each example is an earlier turn. In plain text it is an earlier paragraph."""
        from .. import Template

        prompt = self._talk.prompt(self._template.fill(values))
        if not self._examples:
            return prompt
        if not isinstance(prompt, str):
            turns = [
                {"role": role, "content": content}
                for shown, label in self._examples
                for role, content in (("user", self._template.fill(shown)), ("assistant", label))
            ]
            return [*prompt[:-1], *turns, prompt[-1]]
        # The template is repeated, with a blank for every value, so that no value can spell a special token.
        texts = self._template.fill(dict.fromkeys(self.fields, "\0")).split("\0")
        parts: list[tuple[str, str]] = []
        for shown, label in self._examples:
            parts += zip(texts, [*map(shown.__getitem__, self.fields), ""], strict=True)
            parts += [("" if texts[-1][-1:].isspace() else " ", label), ("\n\n", "")]
        parts += zip(texts, [*(values.get(field, "") for field in self.fields), ""], strict=True)
        escaped = (text.replace("{", "{{").replace("}", "}}") for text, _ in parts)
        whole = Template("".join(f"{text}{{{at}}}" for at, text in enumerate(escaped)))
        return whole.fill({str(at): value for at, (_, value) in enumerate(parts)})


def _tidy(row: InputRow) -> dict[str, str]:
    return {name: tidy(text) for name, text in row.values.items()}


def _result(choice: Choice) -> Result:
    shares = {option: round(share, 4) for option, share in choice.probabilities.items()}
    return {
        "choice": choice.value,
        "probability": shares.get(choice.value),
        "mass": choice.mass and float(f"{choice.mass:.3g}"),
        "probabilities": shares,
        **{f"p({option})": share for option, share in shares.items()},
    }


def _first_digest(
    loading: ModelFlags, source: str, options: list[str], talk: ChatFlags, settings: dict[str, Any]
) -> str:
    """The digest that version 0.1.0 wrote. It left out some settings, so those cannot be checked in its files."""
    flags = [settings.get(name, False) for name in ("normalize", "calibrate")]
    setup = json.dumps(
        [loading.model, loading.url, source, options, {"chat": talk.chat, "system": talk.system}, *flags]
    )
    return f"s{hashlib.sha256(setup.encode()).hexdigest()[:7]}"
