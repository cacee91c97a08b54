"""What both ends of a session into a task share."""
