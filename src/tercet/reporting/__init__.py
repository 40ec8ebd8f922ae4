"""Runs and results as pages, pictures and cards."""
