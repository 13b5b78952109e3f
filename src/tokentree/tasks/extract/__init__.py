"""Texts to records: the prompt, and the pieces of a text that is too long."""

from .records import extract, extract_many

__all__ = ["extract", "extract_many"]
