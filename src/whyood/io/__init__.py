"""Writing files safely, and reading and writing tables."""
