"""Callers' text as bytes."""

from .errors import InputError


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
