"""Tasks, and the scheduler that merges them into passes."""
