"""A made-up lab, for `gputide demo` and for the benchmark of the pages. All of its past is labelled as generated."""
