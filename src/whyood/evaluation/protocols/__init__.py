"""The benchmarks of the two papers, each reading the layout in which its data is published."""
