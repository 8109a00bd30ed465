"""Estimators, intervals and regressions. No plotting."""
