"""Running a model on a CPU as a recorded list of fused oneDNN calls."""
