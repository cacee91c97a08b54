"""The commands that get into a running task."""
