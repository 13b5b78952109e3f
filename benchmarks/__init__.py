"""Speed, memory and accuracy measurements. `docs/performance.md` has their method and results."""
