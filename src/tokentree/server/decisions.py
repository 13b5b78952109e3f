"""Typed questions about one input: OpenAI's `/v1/decisions`, and TypeSafe's `/v1/systemone`."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StrictBool, StrictStr

from .. import Answer, Question
from ..tasks.decide.decider import MAX_QUESTIONS
from .call import Call
from .fields import Body, Objects
from .limits import MAX_OPTIONS, check_text
from .response_items import chat_from, response_usage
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
            levels = {one.label: one.description for one in self.levels}
            if len(levels) < len(self.levels):
                raise Rejection(400, "the levels of a question must differ", "questions")
            return Question(message["content"], levels=levels)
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
        # JSON writes these keys as strings.
        legend, shares = dict(enumerate(self.criteria or ())), dict(enumerate(answer.probabilities.values()))
        return head | {"score": answer.score, "legend": legend, "probabilities": shares}


class SystemOneRequest(DecideBody):
    state: Content
    questions: dict[str, SystemOneQuestion] = Field(min_length=1, max_length=MAX_QUESTIONS)


def decisions(call: Call, request: DecisionsRequest) -> Json:
    """Answer typed questions, as OpenAI's Decisions API does."""
    state = request.input if isinstance(request.input, str) else chat_from(request.input, "input")
    answers = _decide(call, request, state, dict(enumerate(one.question() for one in request.questions)))
    shapes = [one.shape(answers[at]) for at, one in enumerate(request.questions)]
    return {"model": call.name, "answers": shapes, "usage": response_usage(call.stats)} | _estimated(answers)


def system_one(call: Call, request: SystemOneRequest) -> Json:
    """Answer typed questions, as TypeSafe's API does."""
    questions = {name: one.question(name) for name, one in request.questions.items()}
    answers = _decide(call, request, request.state, questions)
    shapes = {name: one.shape(answers[name]) for name, one in request.questions.items()}
    usage = {"input_tokens": call.stats.prompt_tokens, "output_tokens": call.stats.completion_tokens}
    return {"model": call.name, "answers": shapes, "usage": usage} | _estimated(answers)


def _decide(call: Call, request: DecideBody, state: Content, questions: dict[Any, Question]) -> Answers:
    check_text(_text(state), "the input")
    if sum(len(question.labels) for question in questions.values()) > MAX_OPTIONS:
        raise Rejection(400, f"the questions may have up to {MAX_OPTIONS:,} options together", "questions")
    settings = call.salted(call.with_defaults(request.sent("think", "template_args", "cache_salt")))
    answers = call.model.decide(state, questions, **settings)
    call.count(answer.stats for answer in answers.values())
    return answers


def _estimated(answers: Answers) -> Json:
    return {"estimated": True} if any(answer.estimated for answer in answers.values()) else {}


def _text(content: Content | None) -> str:
    return content or "" if isinstance(content, str | None) else json.dumps(content, ensure_ascii=False)
