"""The embeddings file: writing it, bringing it up to date, and searching it."""
