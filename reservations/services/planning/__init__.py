"""Calling the scheduler, and storing its plans."""
