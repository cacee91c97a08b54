"""Every write. A service authorises, locks, checks, writes, records an event and wakes a worker after commit.

Pages, the API, the admin and workers only call these. `locks` has the rules that keep concurrent writes apart.
"""
