"""Rainbow (Hessel et al. 2018), for any Gymnasium environment with discrete actions."""
