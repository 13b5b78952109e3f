"""Every error that tokentree raises on purpose."""


class Error(Exception):
    """The base of all tokentree errors."""


class LoadError(Error):
    """A model or its runtime is missing, damaged or unsupported."""


class InputError(Error, ValueError):
    """A prompt, option or file cannot be used as given."""


class ContextError(InputError):
    """The request does not fit in the model's context."""

    counts: tuple[int, int] | None = None
    """If known, its tokens and those of the context."""


class ConstraintError(Error):
    """The bans and constraints leave no token to choose."""


class RemoteError(Error):
    """A server failed, refused, or answered with something unusable. `status` is its HTTP status, if any."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class IncompleteError(Error):
    """The output was cut short. `text` holds what was written."""

    def __init__(self, message: str, text: str = "") -> None:
        super().__init__(message)
        self.text = text


class EditError(Error):
    """An edit failed a guard. `text` holds the result that was refused."""

    def __init__(self, message: str, text: str = "") -> None:
        super().__init__(message)
        self.text = text


class CallTimeoutError(Error, TimeoutError):
    """A call was not done within its `timeout`."""


def utf8(text: str, name: str) -> bytes:
    """The bytes of a caller's text."""
    if not isinstance(text, str):
        raise InputError(f"{name} must be a string, not {type(text).__name__}")
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{name} is not valid Unicode at offset {error.start}; decode it with the right encoding"
        ) from None
