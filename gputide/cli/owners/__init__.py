"""Commands for people who lend their hosts."""
