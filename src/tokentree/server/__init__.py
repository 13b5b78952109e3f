"""The HTTP server behind `tokentree serve`."""
