"""Starting and stopping the runs of tasks."""
