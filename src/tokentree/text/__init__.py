"""Text as bytes: the vocabulary, prompts and the output stream."""
