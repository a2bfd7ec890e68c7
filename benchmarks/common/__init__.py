"""What the benchmarks share: inputs, tasks, timing and tables."""
