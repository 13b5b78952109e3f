"""Our server under load, and models on other servers."""
