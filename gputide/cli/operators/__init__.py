"""Commands for people who run a gputide server."""
