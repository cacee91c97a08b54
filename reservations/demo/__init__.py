"""A made-up lab, for `gputide demo` and for measuring the pages. All of its past is labelled as generated."""
