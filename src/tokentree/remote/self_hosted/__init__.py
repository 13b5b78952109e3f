"""vLLM and llama-server, which take token ids and give some log-probabilities."""
