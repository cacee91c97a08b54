"""Code that a task's own Python loads through a library's entry points. `writing` puts it in a box."""
