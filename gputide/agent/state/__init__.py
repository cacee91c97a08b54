"""What the agent keeps on the host, and what outlives its process."""
