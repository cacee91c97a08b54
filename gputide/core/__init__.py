"""What the server, the agent and the CLI share. Nothing here imports the rest of the project."""
