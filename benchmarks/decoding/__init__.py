"""Healing, choice, beams, drafting and constraints."""
