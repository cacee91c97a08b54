"""Answering the agents on hosts."""
