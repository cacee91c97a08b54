"""Installing, checking and starting the agent."""
