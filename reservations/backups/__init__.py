"""A whole site as a folder, which either kind of database can write and read."""
