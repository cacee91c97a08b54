"""Carrying out the server's orders."""
