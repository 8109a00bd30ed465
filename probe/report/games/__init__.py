"""The report on Rainbow runs."""
