"""Whole requests and single passes, against other programs."""
