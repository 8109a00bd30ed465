"""The learning algorithms: the maze's DQN with its auxiliary losses, light heads, cloning and Rainbow."""
