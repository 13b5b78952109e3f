"""Editing texts: the model plans a change, sees and rewrites the pieces that it concerns, and guards check it."""

from .editor import edit_files
from .results import Change, EditResult

__all__ = ["Change", "EditResult", "edit_files"]
