"""Recording how hosts are used."""
