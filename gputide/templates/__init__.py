"""Templates are commands with typed parameters, for people who have no program of their own. This needs no Django."""
