"""Real coding agents, run against our server with a scripted model, where they can reach nothing else."""
