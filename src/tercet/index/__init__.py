"""The embeddings file: writing it, and holding it open for search, events and clusters."""
