"""What is learned: the goals of a maze, Atari games, and any Gymnasium environment."""
