"""Importing this registers the maze with Gymnasium: `gymnasium.make("probe.gym:probe/Maze-v0")`."""

from probe.envs.maze_env import register_maze

register_maze()
