"""Changing the state of tasks and reservations."""
