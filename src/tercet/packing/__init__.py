"""The pack: a copy of the footage that is fast to read at random."""
