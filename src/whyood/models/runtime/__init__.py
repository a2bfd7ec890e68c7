"""Running a model: the `Runner` interface, and a file for each runtime."""
