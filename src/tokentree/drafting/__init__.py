"""Guesses at the coming tokens, and the budget that decides how many are worth checking."""
