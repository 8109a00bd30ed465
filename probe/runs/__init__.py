"""Runs: planning them, carrying them out, and keeping their results in a folder."""
