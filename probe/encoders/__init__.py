"""Encoders, whoever made them: opening their files, and running them on observations."""
