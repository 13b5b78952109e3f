"""Editing a text: split it into parts, find the places of a change, rewrite those, and guard the result."""

from .editor import edit
from .results import Change, EditResult

__all__ = ["Change", "EditResult", "edit"]
