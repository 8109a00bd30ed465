"""Other people's checkpoints and datasets, one format per file."""
