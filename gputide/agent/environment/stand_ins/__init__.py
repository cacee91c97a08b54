"""Commands that scripts call out of habit, and that mean something else on a host. `writing` puts them in a box."""
