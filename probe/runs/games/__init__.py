"""Rainbow runs as jobs, and studies of them."""
