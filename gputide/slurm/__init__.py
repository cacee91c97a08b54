"""Slurm batch scripts, read as sbatch reads them and turned into the body of a task."""
