"""From items to views and batches."""
