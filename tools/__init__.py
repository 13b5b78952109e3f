"""Development helpers shared by the tests and benchmarks."""
