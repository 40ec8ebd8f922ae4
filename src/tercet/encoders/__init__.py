"""The Encoder, and a file for each source of other people's models."""
