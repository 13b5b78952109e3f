"""Typed questions about one input: OpenAI's `/v1/decisions`, and TypeSafe's `/v1/systemone`."""

import json
from abc import abstractmethod
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StrictBool, StrictStr

from .. import Answer, Question
from ..tasks.decide.decider import MAX_QUESTIONS
from .exchange import Emit, Exchange
from .fields import Body, Objects, present
from .limits import MAX_OPTIONS, check_text
from .response_items import chat_from, response_usage
from .service import Service
from .wire import Json, Rejection

Content = str | Json | list[Any]
Answers = dict[Any, Answer]


class DecideBody(Body):
    think: Any = None
    template_args: Json | None = None
    cache_salt: str | None = None


class Choice(BaseModel):
    value: StrictStr | StrictBool
    description: str | None = None


class Level(BaseModel):
    label: str
    description: str | None = None


class DecisionQuestion(BaseModel):
    type: Literal["predicate", "choice", "score"]
    instructions: str | Objects
    name: str | None = None
    choices: Annotated[list[Choice], Field(fail_fast=True)] = []
    levels: Annotated[list[Level], Field(fail_fast=True)] = []

    def labels(self) -> dict[str, Choice]:
        """A string and a boolean that read the same are different choices, so that string gets quotation marks."""
        truths = {json.dumps(one.value) for one in self.choices if isinstance(one.value, bool)}
        labels = {
            json.dumps(one.value) if one.value in (True, False, *truths) else str(one.value): one
            for one in self.choices
        }
        if len(labels) < len(self.choices):
            raise Rejection(400, "the choices of a question must differ", "questions")
        return labels

    def question(self) -> Question:
        (message,) = chat_from([{"role": "user", "content": self.instructions}], "questions")
        if self.type == "score":
            return Question(
                message["content"], levels=_levels([(one.label, one.description) for one in self.levels])
            )
        options = {label: one.description for label, one in self.labels().items()}
        return Question(message["content"], options if self.type == "choice" else None)

    def shape(self, answer: Answer) -> Json:
        head, shares = {"type": self.type, "name": self.name}, answer.probabilities
        if self.type == "predicate":
            return head | {"probability": shares[True]}
        if self.type == "score":
            each = [{"label": label, "value": at, "probability": shares[label]} for at, label in enumerate(shares)]
            return head | {"score": answer.score, "confidence": answer.confidence, "probabilities": each}
        labels = self.labels()
        each = [{"value": one.value, "probability": shares[label]} for label, one in labels.items()]
        return head | {"choice": labels[answer.value].value, "confidence": answer.confidence, "probabilities": each}


class DecisionsRequest(DecideBody):
    input: str | Objects
    questions: list[DecisionQuestion] = Field(min_length=1, max_length=MAX_QUESTIONS)


class SystemOneQuestion(BaseModel):
    type: Literal["noul", "choice", "score"]
    instructions: Content | None = None
    criteria: dict[str, Content | None] | list[Content] | None = None

    def question(self, name: str) -> Question:
        text, criteria = _text(self.instructions) or f"{name}?", self.criteria or {}
        if (self.type == "score") != isinstance(criteria, list):
            raise Rejection(400, "criteria are a list of levels for a score, and otherwise an object", "questions")
        if isinstance(criteria, list):
            return Question(text, levels=[_text(one) for one in criteria])
        if self.type == "noul":
            return Question(text, {truth: _text(criteria.get(json.dumps(truth))) for truth in (True, False)})
        return Question(text, {label: _text(meaning) for label, meaning in criteria.items()})

    def shape(self, answer: Answer) -> Json:
        if self.type == "noul":
            return {"type": "noul", "noul": answer.probabilities[True]}
        head = {"type": self.type, "confidence": answer.confidence}
        if self.type == "choice":
            return head | {"choice": answer.value, "probabilities": answer.probabilities}
        legend, shares = (
            {str(at): one for at, one in enumerate(own or ())}
            for own in (self.criteria, answer.probabilities.values())
        )
        return head | {"score": answer.score, "legend": legend, "probabilities": shares}


class SystemOneRequest(DecideBody):
    state: Content
    questions: dict[str, SystemOneQuestion] = Field(min_length=1, max_length=MAX_QUESTIONS)


def _text(content: Content | None) -> str:
    return content or "" if isinstance(content, str | None) else json.dumps(content, ensure_ascii=False)


def _levels(pairs: list[tuple[str, str | None]]) -> dict[str, str | None]:
    if len(dict(pairs)) < len(pairs):
        raise Rejection(400, "the levels of a question must differ", "questions")
    return dict(pairs)


class _Deciding(Exchange[Answers]):
    def __init__(self, service: Service, request: Any) -> None:
        super().__init__(service, request.timeout)
        self.request = request
        self._asked: tuple[Any, dict[Any, Question]]

    @abstractmethod
    def read(self) -> tuple[Any, dict[Any, Question]]:
        """The state and the questions."""

    def prepare(self) -> None:
        self.request.check_unknown()
        self._asked = state, questions = self.read()
        check_text(_text(state), "the input")
        if sum(len(question.labels) for question in questions.values()) > MAX_OPTIONS:
            raise Rejection(400, f"the questions may have up to {MAX_OPTIONS:,} options together", "questions")

    async def run(self, emit: Emit) -> Answers:
        given = present({name: getattr(self.request, name) for name in ("think", "template_args", "cache_salt")})
        answers = await self.service.model.aio.decide(
            *self._asked, **self.salted(self.service.with_defaults(given))
        )
        self.count([answer.stats for answer in answers.values()])
        return answers

    def answered(self, answers: Any, result: Answers, usage: Json) -> Json:
        estimated = {"estimated": True} if any(answer.estimated for answer in result.values()) else {}
        return {"model": self.service.name, "answers": answers, "usage": usage} | estimated


class Decisions(_Deciding):
    def read(self) -> tuple[Any, dict[Any, Question]]:
        given = self.request.input
        state = given if isinstance(given, str) else chat_from(given, "input")
        return state, dict(enumerate(one.question() for one in self.request.questions))

    def whole(self, result: Answers) -> Json:
        answers = [one.shape(result[at]) for at, one in enumerate(self.request.questions)]
        return self.answered(answers, result, response_usage(self.stats))


class SystemOne(_Deciding):
    def read(self) -> tuple[Any, dict[Any, Question]]:
        return self.request.state, {name: one.question(name) for name, one in self.request.questions.items()}

    def whole(self, result: Answers) -> Json:
        answers = {name: one.shape(result[name]) for name, one in self.request.questions.items()}
        usage = {"input_tokens": self.stats.prompt_tokens, "output_tokens": self.stats.completion_tokens}
        return self.answered(answers, result, usage)
