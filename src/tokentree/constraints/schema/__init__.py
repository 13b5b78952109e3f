"""JSON Schema: a grammar enforces most of it, and a checker tests the rest as each value closes."""
