"""Templates: commands with typed parameters, for people who have no program of their own. No Django."""
