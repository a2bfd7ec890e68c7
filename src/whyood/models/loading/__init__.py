"""Making a torch module from a hub id, a folder, a checkpoint or the user's code."""
