"""The engine of a local model, which merges the trees of all callers into shared forward passes."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, proxy

from ..backends.openmp import release_team
from ..backends.protocol import Backend
from ..backends.rows import Row
from ..drafting.draft_model import DraftModel
from ..drafting.experience import Experience
from ..errors import Error, InputError
from ..options import ChoiceOptions, Options, Prompt
from ..results import Choice, Completion, Emit, Score
from ..tokenizer.tokenizer import Tokenizer
from .base import BaseEngine
from .choice.chooser import ChoiceMaker, Chooser
from .choice.scoring import scoring
from .decoding.generation import generation
from .decoding.model_spec import ModelSpec
from .decoding.plan import Plan
from .draft_session import DraftSession
from .scheduling.callers import Caller
from .scheduling.passes import Pass, fill_pass, pass_size
from .scheduling.scheduler import Scheduler
from .scheduling.tasks import Task


class Engine(BaseEngine):
    """A lone caller makes its own passes. With several, or an async one, a single thread of ours makes them all.

    So Ctrl-C never lands in another caller's work, and the runtime keeps one set of compute threads.
    """

    def __init__(self, backend: Backend, tokenizer: Tokenizer, name: str = "model") -> None:
        super().__init__(max(1, backend.max_batch_size // 2))
        self.backend = backend
        self.experience = Experience()
        self._spec = ModelSpec(backend, tokenizer)
        self._name = name
        self._draft_models: WeakKeyDictionary[Engine, DraftModel] = WeakKeyDictionary()
        self._default_draft: Engine | None = None
        self._owns_draft = False
        self._scheduler = Scheduler(backend)
        self._shared = ThreadPoolExecutor(1, thread_name_prefix="tokentree-passes")
        self._freed = False
        self._idle = threading.Condition(self._lock)
        self._stepping: int | None = None
        """The thread that is inside a pass."""
        release_team()  # Loading has made passes on this thread.

    @property
    def spec(self) -> ModelSpec:
        return self._spec

    @property
    def name(self) -> str:
        return self._name

    @property
    def predicts(self) -> bool:
        return self.backend.branches

    def draft_with(self, draft: object, *, owned: bool) -> None:
        """Set the draft model of calls that name none. One that is `owned` is closed with this model."""
        self._default_draft = self._checked_draft(draft)
        self._owns_draft = owned

    def generation(self, prompt: Prompt, options: Options, emit: Emit | None) -> Task[Completion]:
        _check_means(options.means)
        draft = self._default_draft if options.draft_model is None else None
        if options.draft_model:
            draft = self._checked_draft(getattr(options.draft_model, "_engine", None))
        plan = Plan.of(self.spec, prompt, options)
        return generation(plan, self.experience, emit, self._draft_models[draft] if draft else None)

    def chooser(self, options: object) -> ChoiceMaker:
        chooser = Chooser(self.spec, self.experience, options)

        def task(prompt: Prompt, settings: ChoiceOptions) -> Task[Choice]:
            _check_means(settings.means)
            return chooser.task(prompt, settings)

        return task

    def scoring(self, prompt: Prompt, continuation: str | Sequence[int]) -> Task[Score]:
        return scoring(self.spec, prompt, continuation)

    def tokenize(self, text: str) -> list[int]:
        return self.spec.tokenizer.encode(text)

    def run(self, tasks: Sequence[Task[Any]], until: Callable[[], bool]) -> None:
        if self._stepping == threading.get_ident():
            raise Error("the model was called from inside its own decoding; use a second model there")
        super().run(tasks, until)
        if any(task.done for task in tasks):
            release_team()

    def close(self) -> None:
        if self._stepping == threading.get_ident():
            raise Error("the model cannot be closed from inside its own decoding")
        with self._idle:
            self._closed = True
            self._idle.wait_for(lambda: not self.busy)
            if not self._freed:
                self._freed = True
                self._scheduler.close()
                self.backend.close()
        self._shared.shutdown(wait=False)
        self.wake()
        self.spec.close()
        self.experience.histories.clear()
        if self._default_draft and self._owns_draft:
            self._default_draft.close()

    def _checked_draft(self, draft: object) -> "Engine":
        if not isinstance(draft, Engine) or draft is self:
            raise InputError("draft_model must be another local model; load it first, or name it in load()")
        draft.check_open()
        if not self.predicts or not draft.predicts:
            raise InputError("one of these architectures cannot take a guess back; leave out draft_model")
        if draft not in self._draft_models:
            own, target = draft.spec.tokenizer.vocabulary, self.spec.tokenizer.vocabulary
            connect = partial(DraftSession, proxy(draft))  # A strong reference would keep its own key alive.
            self._draft_models[draft] = DraftModel(connect, draft.spec.context, own, target)
        return draft

    def _advance(self, caller: Caller) -> None:
        leads = False
        try:
            with self._lock:
                if not self.busy and not self._closed:
                    alone = self._callers == [caller] and not caller.background
                    leads = alone or not self._start_shared_thread()
                    self.busy = True
            if leads:
                self._step(self._scheduler.next_tasks([caller]), [caller])
            elif not self._closed:
                caller.sleep()
        finally:
            if leads:
                self._end_turn(caller)

    def _start_shared_thread(self) -> bool:
        try:
            self._shared.submit(self._serve)
        except RuntimeError:  # The main thread has ended, and Python starts no more work. So callers take turns.
            return False
        return True

    def _end_turn(self, leader: Caller) -> None:
        """Callers that came during the leader's pass are asleep. One of them will start the shared thread."""
        with self._idle:
            self.busy = False
            self._idle.notify_all()
            for caller in self._callers:
                if caller is not leader:
                    caller.woken.set()

    def _serve(self) -> None:
        """On the shared thread: make passes for as long as any caller waits for one."""
        while True:
            self.wake()
            with self._idle:
                callers = self._callers
                if self._closed or all(caller.ready() for caller in callers):
                    self.busy = False
                    self._idle.notify_all()
                    break
            tasks = [task for caller in callers for task in caller.tasks]
            try:
                tasks = self._scheduler.next_tasks(callers)
                self._step(tasks, callers)
            except BaseException as error:  # No caller is on this thread to receive it.
                if not any(task.done for task in tasks):
                    self._blame(tasks, error)
        self.wake()
        release_team()

    def _step(self, tasks: list[Task[Any]], callers: Sequence[Caller]) -> None:
        """Make one forward pass for `tasks`, and give them their logits."""
        try:
            self._stepping = threading.get_ident()
            began = time.perf_counter()
            self.experience.budget.batch_size = max(1, sum(task.progress.batch_size for task in tasks))
            for task in tasks:
                if not task.needs:
                    task.resume(None)
            tasks = [task for task in tasks if not task.done]
            if tasks:
                self._forward(tasks, began, shared=len(callers) > 1 or callers[0].background)
        finally:
            self._stepping = None

    def _forward(self, tasks: list[Task[Any]], began: float, *, shared: bool) -> None:
        journal = tasks[0].journal
        backend = journal or self._scheduler.spare or self.backend
        try:
            if journal and journal.catch_up():
                return
            # What depends on other callers or on the clock stays out of a deterministic call.
            limit = pass_size(self.experience.budget) if shared and not journal else None
            work = fill_pass(backend, tasks, limit)
            hold = [] if journal else self._scheduler.held_paths(work)
            evaluation = backend.evaluate(work.paths, work.warm, hold)
        except Exception as error:
            self._blame(tasks, error)
            return
        if evaluation.timing:
            self.experience.budget.observe(*evaluation.timing)
        shares = [_output_share(task, work.served.get(task, 0)) for task in tasks]
        self._deliver(backend, work, evaluation.logits)
        seconds = time.perf_counter() - began
        for task, share in zip(tasks, shares, strict=True):
            task.stats.forward_passes += evaluation.passes
            task.stats.decode_seconds += share * seconds
            task.stats.prefill_seconds += (1 - share) * seconds

    @staticmethod
    def _deliver(backend: Backend, work: Pass, logits: list[Row]) -> None:
        for path in work.warm:
            backend.keep(path)
        start = 0
        for task, count in work.served.items():
            if not task.decoding:
                backend.keep(task.needs[0])
            task.passes += 1
            task.cached = True
            task.suspect = False
            task.rows += logits[start : start + count]
            start += count
            if len(task.rows) == len(task.needs):
                rows, task.rows = task.rows, []
                task.resume(rows)
            while task.progress.worth_keeping:
                backend.keep(task.progress.worth_keeping.pop())

    def _blame(self, tasks: list[Task[Any]], cause: BaseException) -> None:
        """A pass has failed. Where several tasks shared it, each is tried alone to find the one at fault."""
        if len(tasks) > 1 or self._scheduler.spare:  # The spare cache may just have been too small.
            for task in tasks:
                task.suspect = True
            return
        error = cause
        if not isinstance(cause, Error):
            error = Error(f"the model's forward pass failed: {type(cause).__name__}: {cause}")
            error.__cause__ = cause
        for task in tasks:
            task.fail(error)


def _check_means(means: str) -> None:
    if means not in ("auto", "local"):
        raise InputError(f"means={means!r} is a way to steer a remote model; leave it out for a local one")


def _output_share(task: Task[Any], rows: int) -> float:
    """How much of a task's pass is decoding. The one that ends the prompt also checks the first draft."""
    if task.decoding:
        return 1.0
    depths = [path.length - len(task.prompt) for path in task.needs[:rows]]
    output = max([sum(depth > 0 for depth in depths), *depths])  # Forced tokens need no rows of their own.
    return output / (output + max(len(task.prompt) - task.stats.cached_tokens - task.prefilled, 1))
