"""The detached process that runs one task and keeps its deadline."""
