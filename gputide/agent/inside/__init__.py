"""The SSH server that runs inside a task. It imports nothing else of the agent."""
