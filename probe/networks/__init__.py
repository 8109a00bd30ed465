"""Encoders, activations and value heads, in PyTorch."""
