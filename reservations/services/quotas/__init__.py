"""Limits on what users and teams may use."""
