"""Speed, memory and precision. docs/speed.md has the figures."""
