"""Environments' names, which are needed without importing Gymnasium."""

MAZE_ID = "probe/Maze-v0"
