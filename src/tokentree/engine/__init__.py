"""A local model at work: requests become tasks, and their trees of tokens share forward passes."""
