"""Batched tensor operations, the pipelines built from them, and the log-mel."""
