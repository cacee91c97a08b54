"""Each template here is a definition and a script. A script runs in a task, so it imports nothing of gputide."""
