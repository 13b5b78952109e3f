"""Tasks, and the driver that merges them into passes."""
