"""APIs like OpenAI's, which take and give text."""
