"""Real and generated inputs, and peers' detectors, for the tests. The benchmarks use them too."""
