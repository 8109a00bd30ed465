"""Figures and the page. No estimation."""
