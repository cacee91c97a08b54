"""Recurring work that the workers do."""
