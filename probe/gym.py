"""Importing this registers the maze with Gymnasium: `gymnasium.make("probe.gym:probe/Maze-v0")`."""

from probe.tasks.maze_env import register_maze

register_maze()
