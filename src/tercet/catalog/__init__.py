"""Files, their labels and layouts, their duplicates, and the splits."""
