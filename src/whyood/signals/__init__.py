"""The data that passes from models to detectors, and the store that holds a whole set of it."""
