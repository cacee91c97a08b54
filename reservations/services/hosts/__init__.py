"""What owners do with their hosts."""
