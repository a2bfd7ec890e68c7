"""From a source of images to `Signals`: each image is decoded once and goes through each model once."""
