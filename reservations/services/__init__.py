"""Every write, and the reads that `access` does not cover.

A service that writes authorises, locks, checks, writes, records an event and wakes a worker after commit. Pages,
the API, the admin and workers only call these. `base/locks` has the rules that keep concurrent writes apart.
"""
