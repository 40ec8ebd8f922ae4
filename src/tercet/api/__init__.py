"""A function per command."""
