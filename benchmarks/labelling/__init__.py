"""Decisions and extraction on labelled texts."""
