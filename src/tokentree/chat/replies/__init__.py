"""How a model lays out a reply: its reasoning, its answer and its tool calls."""
