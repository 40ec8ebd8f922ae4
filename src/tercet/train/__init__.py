"""The one loop for everything with a gradient."""
