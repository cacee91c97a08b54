"""Reading GPUs, and assigning them to tasks."""
