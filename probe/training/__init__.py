"""DQN, on three interchangeable engines."""
