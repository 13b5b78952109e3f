"""The ways to pick the next tokens: sampling and four beam searches."""
