"""When GPUs are available."""
