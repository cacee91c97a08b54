"""Backing up a whole site as a folder, which can be written from and restored to either kind of database."""
