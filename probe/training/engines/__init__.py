"""Interchangeable implementations of the same DQN."""
