"""Stored files: inputs, outputs, data sets and logs."""
