"""Commands for people who run tasks on lent GPUs."""
