"""Transitions to measure on: reading datasets, and collecting them."""
