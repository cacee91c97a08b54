"""The last words of a test run: what was skipped for want of something, and how to get it."""

from collections import Counter


def summary(skipped_reports):
    reasons = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in skipped_reports)
    wants = {reason.removeprefix("needs "): count for reason, count in reasons.items() if reason.startswith("needs ")}
    if not wants:
        return []
    lines = ["", "These tests were skipped:"]
    lines += [f"{count:5}  for want of {what}" for what, count in sorted(wants.items())]
    if any(not what.startswith("root") for what in wants):
        lines.append("On Debian or Ubuntu, `make test-programs` installs the missing programs.")
    return lines
