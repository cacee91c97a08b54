"""Reading what a project declares: its packages, its Python and where they come from. `detection` is the way in."""
