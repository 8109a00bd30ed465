"""Behavioural cloning on an encoder's frozen features."""
