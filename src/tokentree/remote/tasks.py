"""A remote request in progress."""

import hashlib
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from ..engine.scheduling.tasks import Task
from ..errors import InputError, RemoteError


class RemoteTask(Task[Any]):
    """A task whose work is a plain function. Its statistics are what the server would bill."""

    def __init__(self, work: Callable[["RemoteTask"], Any] = lambda _: None, cache_salt: str = "") -> None:
        super().__init__([], 0)
        digest = hashlib.sha256(cache_salt.encode(errors="surrogatepass")).hexdigest()
        self.salt = {"cache_salt": digest} if cache_salt else {}
        """The field for a request, in a length and an alphabet that every server takes."""
        self._work = work
        self._began = 0.0
        self._lock = threading.Lock()

    def check(self) -> None:
        """Raises once nobody wants the result."""
        self.expire()
        if self.done:
            self.result()

    def count(self, **amounts: int) -> None:
        with self._lock:
            for name, amount in amounts.items():
                setattr(self.stats, name, getattr(self.stats, name) + amount)

    def first_token(self) -> None:
        self.stats.prefill_seconds = self.stats.prefill_seconds or time.perf_counter() - self._began

    def perform(self) -> None:
        self._began = time.perf_counter()
        try:
            with self.deadline.applied() if self.deadline else nullcontext(), well_formed():
                result = self._work(self)
            self.first_token()
            self.stats.decode_seconds = time.perf_counter() - self._began - self.stats.prefill_seconds
            self.succeed(result)
        except BaseException as error:
            self.fail(error)
        finally:
            del self._work  # It may refer to the task, and would keep the prompt alive in a cycle.


@contextmanager
def well_formed() -> Iterator[None]:
    """Around code that reads a server's answer."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        shape = f"{error!r:.80}"
        raise RemoteError(f"the server's answer has an unexpected shape ({shape}); check its version") from error
