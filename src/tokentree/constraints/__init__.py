"""What the output may not contain, and what it must match."""
