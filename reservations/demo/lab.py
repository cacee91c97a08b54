"""The demo's people, and their plans. Those are real bookings of the sample script."""

import random
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from django.core.files.base import ContentFile

from gputide.core.spans import Span
from gputide.core.units import DAY, HOUR
from reservations.demo import jobs, past, readings
from reservations.models import Host, HourOfDemand, Input, User
from reservations.services.base.clock import floored, instant
from reservations.services.base.errors import Refused
from reservations.services.files import uploads
from reservations.services.lent_time import availability
from reservations.services.people import accounts, teams
from reservations.services.planning import demand
from reservations.services.quotas import quota_rules
from reservations.services.tasks import drafts, submission

_TEAMS = {"vision": ("demo", "ada", "ben"), "ecology": ("chen", "dara")}
_TITLES = ("Ablation", "Baseline", "Longer schedule", "Another seed", "Smaller batch", "Final run")
_PAST_DAYS = 14


def add_people(password: str) -> User:
    """Return the admin, who is the only one with a password."""
    admin = accounts.add_user("demo", admin=True, password=password)
    for team_name, names in _TEAMS.items():
        team = teams.add(admin, team_name)
        for name in names:
            user = admin if name == admin.username else accounts.add_user(name, actor=admin)
            teams.set_member(admin, team, user, is_owner=name == names[0])
    quota_rules.change(admin, None, weekly_gpu_seconds=500 * HOUR, storage_bytes=50 * 2**30)
    return admin


def furnish(script: Path, now: datetime, kept_free: str) -> None:
    """Once the hosts have joined. Real GPUs get no made-up past, and the host named `kept_free` no plans."""
    users = list(User.objects.order_by("pk"))
    hosts = [host for host in Host.objects.order_by("name") if all(gpu.simulated for gpu in host.gpus.all())]
    before = Span(now.timestamp() - _PAST_DAYS * DAY, min(host.created_at for host in hosts).timestamp())
    uses = past.make_up(hosts, users, before, usual_seconds=2.5 * HOUR)
    readings.make_up([gpu for host in hosts for gpu in host.gpus.all()], uses, before)
    for host in hosts:
        if host.name != kept_free:
            _plan(random.Random(host.name), host, users, script, now)
    HourOfDemand.objects.all().delete()  # forecast before there was a past
    demand.update(now)


def _plan(rng: random.Random, host: Host, users: Sequence[User], script: Path, now: datetime) -> None:
    def book(user: User, seconds: int, **fields: object) -> None:
        inputs = [Input(upload=uploads.store(user, ContentFile(script.read_bytes())), path=script.name)]
        command = jobs.sample_command(0.85 * seconds)
        asked = {"name": rng.choice(_TITLES), "command": command, "time_seconds": seconds - 60, "memory_mib": 256}
        with suppress(Refused):  # the time is taken, or the machine is too small for it
            submission.submit(drafts.draft(user, inputs=inputs, only_host=host, **asked, **fields))

    gpus, turns = host.gpus.count(), 0
    for stretch in availability.stretches(host, now, instant(now.timestamp() + 7 * DAY)):
        start = floored(stretch.start, HOUR).timestamp() if stretch.start > now else now.timestamp()
        while (left := stretch.end.timestamp() - start) > 2 * HOUR:
            seconds, turns = min(rng.randint(3, 9), int(left // HOUR)) * HOUR, turns + 1
            exactly = {"start_at": instant(start)} if start > now.timestamp() else {}
            book(users[(turns + len(host.name)) % len(users)], seconds, gpus=rng.randint(1, gpus - 1), **exactly)
            start = (start + seconds) // HOUR * HOUR + rng.randint(1, 2 + turns // 2) * HOUR
