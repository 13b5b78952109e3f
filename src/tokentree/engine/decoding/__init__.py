"""The one decode loop, with its rules and searches."""
