"""Commands for accounts and teams, with their notices, quotas and usage."""
