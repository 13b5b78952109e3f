"""The vocabulary as bytes, and text to tokens."""
