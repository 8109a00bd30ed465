"""Environments: the maze, its tasks, and transitions to measure on."""
