"""Building the environment that a project declares, from the sources that the owner allows."""
