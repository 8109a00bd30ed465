"""`--learner dqn`, `sac` and `ppo`: a light head on a frozen encoder, in any environment."""
