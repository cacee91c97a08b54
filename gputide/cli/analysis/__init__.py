"""Commands that work on the history of past runs. Most of them need no server."""
