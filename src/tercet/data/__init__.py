"""From a folder to batches: catalog, pack, time sampling and loading."""
