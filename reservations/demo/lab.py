"""The demo's people, their past and their plans. The plans are real bookings of the sample script."""

import random
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from django.core.files.base import ContentFile

from gputide.core.spans import Span
from gputide.core.units import DAY, HOUR, MINUTE
from reservations.demo import jobs, past, readings
from reservations.models import Gpu, Host, HourOfDemand, Input, User
from reservations.services.base.clock import instant, round_down
from reservations.services.base.errors import Refused
from reservations.services.files import uploads
from reservations.services.lent_time import availability
from reservations.services.people import accounts, teams
from reservations.services.planning import demand
from reservations.services.quotas import quota_rules
from reservations.services.tasks import drafts, submission

# The first member of each team is its owner.
_MEMBERS_BY_TEAM = {"vision": ("demo", "ada", "ben"), "ecology": ("chen", "dara")}
_WEEKLY_QUOTA_GPU_SECONDS = 500 * HOUR
_STORAGE_QUOTA_BYTES = 50 * 2**30

_PAST_SECONDS = 14 * DAY
_USUAL_PAST_TASK_SECONDS = 2.5 * HOUR

_PLANNED_SECONDS = 7 * DAY
_PLANNED_TASK_NAMES = ("Ablation", "Baseline", "Longer schedule", "Another seed", "Smaller batch", "Final run")
# Nothing more is booked in a stretch of lent time once only this much of it is left.
_UNBOOKED_REST_SECONDS = 2 * HOUR
# A planned task really runs for this share of its slot.
_USED_SHARE_OF_SLOT = 0.85


def add_people(password: str) -> User:
    """Add the users, their teams and a quota for everyone. Return the admin, who is the only one with a password."""
    admin = accounts.add_user("demo", admin=True, password=password)
    for team_name, usernames in _MEMBERS_BY_TEAM.items():
        team = teams.add(admin, team_name)
        for username in usernames:
            user = admin if username == admin.username else accounts.add_user(username, actor=admin)
            teams.set_member(admin, team, user, is_owner=username == usernames[0])
    quota_rules.change(admin, None, weekly_gpu_seconds=_WEEKLY_QUOTA_GPU_SECONDS, storage_bytes=_STORAGE_QUOTA_BYTES)
    return admin


def furnish(script: Path, now: datetime, kept_free: str) -> None:
    """Give the hosts, which must have joined, a generated past and a week of plans.

    A host with real GPUs gets neither. The host named `kept_free` gets no plans.
    """
    users = list(User.objects.order_by("pk"))
    hosts = [host for host in Host.objects.order_by("name") if _is_simulated(host)]
    _generate_past(hosts, users, now)
    for host in hosts:
        if host.name != kept_free:
            _plan_week(host, users, script, now)
    # The stored forecast of demand was made before there was a past.
    HourOfDemand.objects.all().delete()
    demand.update(now)


def _is_simulated(host: Host) -> bool:
    return all(gpu.simulated for gpu in host.gpus.all())


def _generate_past(hosts: Sequence[Host], users: Sequence[User], now: datetime) -> None:
    first_host_added_at = min(host.created_at for host in hosts)
    period = Span(now.timestamp() - _PAST_SECONDS, first_host_added_at.timestamp())
    generated_runs = past.generate(hosts, users, period, usual_seconds=_USUAL_PAST_TASK_SECONDS)
    gpus: list[Gpu] = []
    for host in hosts:
        gpus.extend(host.gpus.all())
    readings.generate(gpus, generated_runs, period)


def _plan_week(host: Host, users: Sequence[User], script: Path, now: datetime) -> None:
    """Book slots of whole hours in a host's lent time. The users take turns, and the gaps widen as the week goes on."""
    rng = random.Random(host.name)
    gpu_count = host.gpus.count()
    slot_count = 0
    plan_end = instant(now.timestamp() + _PLANNED_SECONDS)
    for stretch in availability.stretches(host, now, plan_end):
        start = round_down(stretch.start, HOUR).timestamp() if stretch.start > now else now.timestamp()
        stretch_end = stretch.end.timestamp()
        while stretch_end - start > _UNBOOKED_REST_SECONDS:
            slot_count += 1
            hours_left = int((stretch_end - start) // HOUR)
            slot_seconds = min(rng.randint(3, 9), hours_left) * HOUR
            # The length of the host's name only serves to give each host another first user.
            user = users[(slot_count + len(host.name)) % len(users)]
            _book_slot(
                user,
                host,
                script,
                gpus=rng.randint(1, gpu_count - 1),
                name=rng.choice(_PLANNED_TASK_NAMES),
                start_at=instant(start) if start > now.timestamp() else None,
                slot_seconds=slot_seconds,
            )
            last_whole_hour = (start + slot_seconds) // HOUR * HOUR
            gap_hours = rng.randint(1, 2 + slot_count // 2)
            start = last_whole_hour + gap_hours * HOUR


def _book_slot(
    user: User, host: Host, script: Path, *, gpus: int, name: str, start_at: datetime | None, slot_seconds: int
) -> None:
    """Book a run of the sample script. Without `start_at`, it starts as soon as it can."""
    upload = uploads.store(user, ContentFile(script.read_bytes()))
    # A booking is refused if its time is taken, or if this machine is too small for it. The slot then stays empty.
    with suppress(Refused):
        draft = drafts.draft(
            user,
            inputs=[Input(upload=upload, path=script.name)],
            only_host=host,
            name=name,
            command=jobs.sample_command(_USED_SHARE_OF_SLOT * slot_seconds),
            time_seconds=slot_seconds - MINUTE,
            memory_mib=256,
            gpus=gpus,
            start_at=start_at,
        )
        submission.submit(draft)
