"""What a task runs in."""
