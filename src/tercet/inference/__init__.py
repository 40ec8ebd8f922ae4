"""Using an encoder."""
