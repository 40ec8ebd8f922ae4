"""A file and a time in, pixels and samples out."""
