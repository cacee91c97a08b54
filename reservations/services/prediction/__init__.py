"""Predicting how long tasks run."""
