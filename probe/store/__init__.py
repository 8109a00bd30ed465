"""The file formats, and the atomic writes under them."""
