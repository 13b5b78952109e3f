"""Prompts, chat templates and the formats of replies."""
