"""The compiled loops. Each is tested against `probe.training.plain`."""
