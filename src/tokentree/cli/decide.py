"""`tokentree decide`."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

from .. import Answer, InputError
from . import display
from .files import parse_json, read_options, read_prompt, read_text
from .flags import ModelFlags, ThinkFlags, with_groups
from .gold import NO_ANSWER, Comparison
from .rows import InputRow, as_text, column_key, tidy
from .sheet import Result, ResultColumns
from .table import Job, TableFlags

if TYPE_CHECKING:
    from .. import Question

Spec = dict[str, Any]
"""A question as `--questions` has it."""
_SHAPE = (
    '{"team": {"question": "Which team?", "options": ["billing", "shipping"]}, "angry": "Is the customer angry?"}'
)


@with_groups
def decide(
    table: TableFlags,
    thinking: ThinkFlags,
    loading: ModelFlags,
    arguments: Annotated[
        list[str] | None,
        Argument(metavar="[QUESTION] [TEXT]", help="With --input, TEXT is a template such as '{subject}: {body}'."),
    ] = None,
    option: Annotated[
        list[str] | None,
        Option(
            "--option", "-o", metavar="LABEL[=MEANING]", help="Repeatable.  [default: the examples', or yes and no]"
        ),
    ] = None,
    options_file: Annotated[Path | None, Option("--options", help="A file with one option on each line.")] = None,
    level: Annotated[
        list[str] | None, Option(metavar="LABEL[=MEANING]", help="For a score: each level, the lowest first.")
    ] = None,
    questions: Annotated[Path | None, Option(help="Several named questions as JSON, in place of QUESTION.")] = None,
    probabilities: Annotated[bool, Option("--probabilities", help="In CSV, add a column for each option.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print the probabilities too, as JSON.")] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print no statistics.")] = False,
) -> None:
    """Answer typed questions about a text, or about each row of a file, with probabilities."""
    texts = list(arguments or ())
    listed = [*(option or ()), *read_options(options_file)]
    if len(texts) + bool(questions) not in (1, 2) or (questions and (listed or level)):
        raise BadParameter("give a question with its options, or else --questions; and then at most one text")
    own = {"options": _described(listed), "levels": _described(level or ())}
    specs = _read_questions(questions) if questions else {"": {"question": texts.pop(0), **own}}
    table.check(options_file, questions)
    text = texts[0] if texts else None
    job = _Decide(text, specs, thinking.options(), table, loading, wide=probabilities)
    if table.source:
        job.run(table.source, as_json=as_json, quiet=quiet)
        return
    state = tidy(read_prompt(text))
    answers = loading.load().decide(state, job.questions, **job.settings)
    described = {name: _described_answer(job.questions[name], answer) for name, answer in answers.items()}
    if as_json:
        display.write_json(described if questions else described[""])
        return
    for name, one in described.items():
        if sys.stdout.isatty():
            display.write(f"{name}\n" * bool(name) + display.chart(one["probabilities"]))
        else:
            display.write(f"{name}: " * bool(name) + f"{one['answer']}\n")


def _described(entries: Iterable[str]) -> dict[str, str] | None:
    pairs = [(label.strip(), meaning.strip()) for label, _, meaning in (one.partition("=") for one in entries)]
    if len(dict(pairs)) < len(pairs):
        raise InputError("two options or levels have the same label; a label ends at its first =")
    return dict(pairs) or None


def _read_questions(path: Path) -> dict[str, Spec]:
    found = parse_json(read_text(path), str(path))
    if not isinstance(found, dict) or not found or not all(found):
        raise InputError(f"{path} must hold questions by their names, as in {_SHAPE}")
    specs = {name: {"question": one} if isinstance(one, str) else one for name, one in found.items()}
    for name, spec in specs.items():
        if not isinstance(spec, dict) or spec.keys() - {"options", "levels"} != {"question"}:
            raise InputError(
                f"{name!r:.60} in {path} must have a question, and may have options or levels: {_SHAPE}"
            )
    return specs


def _described_answer(question: "Question", answer: Answer) -> Result:
    labels = {member: label for label, member in question.members.items()}
    score = {} if answer.score is None else {"score": round(answer.score, 4)}
    shares = {labels[member]: round(share, 4) for member, share in answer.probabilities.items()}
    return {
        "answer": labels[answer.value],
        "confidence": round(answer.confidence, 4),
        **score,
        "probabilities": shares,
    }


class _Decide(Job):
    """The only question has the name "". With several, each one's columns start with its name."""

    verb = "decided"

    def __init__(
        self,
        template: str | None,
        specs: dict[str, Spec],
        settings: dict[str, Any],
        table: TableFlags,
        loading: ModelFlags,
        *,
        wide: bool,
    ) -> None:
        super().__init__(template, table, loading)
        self.settings = settings
        self.questions = {name: self._question(name, spec) for name, spec in specs.items()}
        if table.examples and not any(question.examples for question in self.questions.values()):
            raise InputError(
                f"{table.examples} needs a column of answers, named after one of: {', '.join(specs):.200}"
            )
        gold = column_key(table.gold or "")
        self._scored = next((name for name in specs if column_key(name) in ("", gold)), "")
        if self._scored in specs:
            self.labels = self.questions[self._scored].labels
        elif gold:
            raise InputError(f"--gold must be a column that is named after one of: {', '.join(specs):.200}")
        columns, keys = [], []
        for name, question in self.questions.items():
            own = ["answer", "confidence", *["score"] * (question.kind == "score")]
            columns += [_column(name, one) for one in (*own, *(f"p({label})" for label in question.labels if wide))]
            keys += [_column(name, one) for one in (*own, "probabilities")]
        setup = self.digest({name: one.digest for name, one in self.questions.items()}, settings)
        self.layout = ResultColumns([*columns, "error", "setup"], [*keys, "error", "setup"], [setup])

    def answer(self, rows: Iterable[InputRow]) -> Iterator[Result | Exception]:
        states = (None if row.problem else self._text(row) for row in rows)
        answers = self.loading.load().decide_many(states, self.questions, on_error="return", **self.settings)
        return (one if isinstance(one, Exception) else self._result(one) for one in answers)

    def compare(self, result: Result, gold: Any) -> dict[str, Comparison]:
        if result.get("error"):
            return {"": Comparison(self.label(gold), NO_ANSWER)}
        given, confidence = (result[_column(self._scored, key)] for key in ("answer", "confidence"))
        return {"": Comparison(self.label(gold), given, float(confidence))}

    def label(self, answer: Any) -> str:
        index = self.questions[self._scored].index(answer)
        return super().label(answer) if index is None else self.labels[index]

    def _question(self, name: str, spec: Spec) -> "Question":
        from .. import Question

        rows = self.examples(column=name)
        options, levels = spec.get("options"), spec.get("levels")
        question = Question(spec["question"], options, levels=levels)
        unknown = [(row, answer) for row, answer in rows if question.index(answer) is None]
        if unknown and (options or levels):
            row, answer = unknown[0]
            raise InputError(f"--examples, line {row.line}: {answer!r:.60} is not one of the options")
        if unknown:
            spellings = [as_text(answer).strip() for _, answer in reversed(rows)]
            options = {column_key(spelling): spelling for spelling in spellings}.values()
        examples = [(self._text(row), answer) for row, answer in rows]
        return Question(spec["question"], options, levels=levels, examples=examples)

    def _text(self, row: InputRow) -> str:
        return str(self.template.fill(row.tidy))

    def _result(self, answers: dict[str, Answer]) -> Result:
        result: Result = {}
        for name, answer in answers.items():
            own = _described_answer(self.questions[name], answer)
            own |= {f"p({label})": share for label, share in own["probabilities"].items()}
            result |= {_column(name, key): value for key, value in own.items()}
        return result


def _column(question: str, name: str) -> str:
    return f"{question}.{name}" if question else name
