"""From decoded images to `Signals`: everything that detectors read, from one pass of each model."""
