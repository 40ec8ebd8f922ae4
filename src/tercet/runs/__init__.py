"""A run folder, and the model file in it."""
