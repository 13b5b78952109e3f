"""Whether edits are right, and how long they take."""
