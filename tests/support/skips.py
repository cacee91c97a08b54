"""The summary at the end of a test run: which tests were skipped because something is missing, and how to get it."""

from collections import Counter


def summary(skipped_reports):
    """Return the summary's lines."""
    skips_by_need = Counter()
    for report in skipped_reports:
        _path, _line, message = report.longrepr
        reason = message.removeprefix("Skipped: ")
        if reason.startswith("needs "):
            skips_by_need[reason.removeprefix("needs ")] += 1
    if not skips_by_need:
        return []
    lines = ["", "These tests were skipped:"]
    lines += [f"{count:5}  for want of {need}" for need, count in sorted(skips_by_need.items())]
    if any(not need.startswith("root") for need in skips_by_need):
        lines.append("On Debian or Ubuntu, `make test-programs` installs the missing programs.")
    return lines
