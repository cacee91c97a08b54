"""Hosts, their GPUs, and the telemetry of those."""

from collections import Counter
from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
from django.db import models
from django.utils import timezone

from gputide.core.agent_version import agent_version
from gputide.core.projects.needs import ProjectOffer
from reservations.models.accounts import Membership, Team, User
from reservations.models.base import Record
from scheduler.rules import TURNOVER_SECONDS

if TYPE_CHECKING:
    from reservations.models.lending import Reclaim


_SIMULATED_LABEL = " (simulated)"


class Host(Record):
    name = models.CharField(max_length=64)
    owner = models.ForeignKey(User, models.PROTECT, related_name="hosts")
    team = models.ForeignKey(
        Team, models.SET_NULL, null=True, blank=True, related_name="hosts", help_text="Its owners own the host too."
    )
    is_restricted = models.BooleanField(default=False, help_text="Only its own team and `borrowers` may book it.")
    borrowers = models.ManyToManyField(Team, blank=True, related_name="borrowed_hosts")
    removed_at = models.DateTimeField(null=True, blank=True)

    # What the owner offers. No value means all of it.
    offered_cpus = models.PositiveIntegerField(null=True, blank=True)
    offered_memory_mib = models.PositiveIntegerField(null=True, blank=True)
    turnover_seconds = models.PositiveIntegerField(default=TURNOVER_SECONDS)
    gpu_shares = models.BooleanField(default=False, help_text="Tasks may book part of a GPU's memory.")
    holds = models.BooleanField(default=False, help_text="People with an account on it may book GPUs and log in.")
    ssh_address = models.CharField(max_length=260, blank=True, help_text="In place of the name that it reports.")
    no_show_seconds = models.PositiveIntegerField(default=900, help_text="Until a hold that nobody uses is released.")

    # What the agent reports.
    hostname = models.CharField(max_length=200, blank=True)
    ends_holds = models.BooleanField(default=False, help_text="It ends a holder's GPU processes with the hold.")
    kept_datasets = models.JSONField(default=list, blank=True, help_text="The ids of their uploads.")
    agent_version = models.CharField(max_length=200, blank=True)
    total_cpus = models.PositiveIntegerField(null=True, blank=True)
    total_memory_mib = models.PositiveIntegerField(null=True, blank=True)
    isolation = models.CharField(max_length=200, blank=True)
    enforced_limits = models.JSONField(default=list, blank=True)
    network = models.BooleanField(default=False)
    allowed_hosts = models.JSONField(default=list, blank=True, help_text="If any, its network reaches only these.")
    projects = models.JSONField(null=True, blank=True, help_text="What it offers to projects. Older agents do not say.")
    sessions = models.BooleanField(default=False, help_text="A task's user can get into it.")
    pause_room_mib = models.PositiveIntegerField(default=0, help_text="The memory that is set aside for paused tasks.")
    pause_seconds = models.PositiveIntegerField(default=0, help_text="How long a pause may take. 0 if it offers none.")
    pause_obstacle = models.TextField(blank=True, help_text="Why it offers none, although memory is set aside.")
    installs = models.BooleanField(default=False)
    takes_manifests = models.BooleanField(default=False, help_text="An older agent sends and gets archives instead.")
    checks = models.BooleanField(default=False, help_text="It runs trials that have no GPU.")
    registries = models.JSONField(default=list, blank=True)
    shared_folders = models.JSONField(default=list, blank=True)
    hours = models.TextField(blank=True, help_text="The agent's own cap on its windows.")
    hours_zone = models.CharField(max_length=200, blank=True)
    problem = models.TextField(blank=True)
    is_disk_full = models.BooleanField(default=False)
    online = models.BooleanField(default=False)
    seen_at = models.DateTimeField(null=True, blank=True)
    sampled_at = models.DateTimeField(null=True, blank=True)
    readings = models.JSONField(default=dict, blank=True, help_text="The latest telemetry, by the GPU's UUID.")
    report_digest = models.CharField(max_length=32, blank=True, editable=False, help_text="Of the rest of that report.")

    awaited_self_test = models.PositiveBigIntegerField(null=True, blank=True, help_text="Its number.")
    self_test = models.JSONField(default=list, blank=True, help_text="The findings of the last.")
    self_tested_at = models.DateTimeField(null=True, blank=True)

    tallied_until = models.DateTimeField(default=timezone.now, help_text="Its lent time is on record this far.")
    losses = models.JSONField(
        default=list, blank=True, help_text="When it was taken away in lent time, in Unix seconds."
    )

    join_digest = models.CharField(max_length=64, blank=True, db_index=True, editable=False)
    agent_digest = models.CharField(max_length=64, blank=True, db_index=True, editable=False)
    agent_instance = models.CharField(
        max_length=64, blank=True, editable=False, help_text="Which copy of the agent's state folder serves it."
    )

    # This rises with every change that a planner or the agent must know of.
    version = models.PositiveBigIntegerField(default=1)
    # This rises too, except when only the host's bookings change.
    offer_version = models.PositiveBigIntegerField(default=1)
    # This is set when time comes free, until a planner has offered that time to the tasks that wait.
    freed_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["name"], condition=models.Q(removed_at=None), name="host_name_unique")
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def status(self) -> str:
        if self.seen_at is None:
            return "waiting"
        return "online" if self.online else "offline"

    @property
    def is_withdrawn(self) -> bool:
        """Whether its owner's account is closed. Nobody then answers for it, so it gets no one's code or secrets."""
        return not self.owner.is_active

    @property
    def has_old_agent(self) -> bool:
        """Whether the host's agent differs from the one that this server hands out."""
        return bool(self.agent_version) and self.agent_version != agent_version()

    @cached_property
    def is_new(self) -> bool:
        """Whether the host has never had a window, which means that its owner is still setting it up."""
        return not self.events.filter(kind="window_added").exists()

    @property
    def gpu_summary(self) -> str:
        kinds = Counter(gpu.kind for gpu in self.gpus.all() if gpu.status != Gpu.Status.MISSING)
        return ", ".join(f"{count} \N{MULTIPLICATION SIGN} {kind}" for kind, count in kinds.items())

    def name_gpus(self, uuids: Collection[str]) -> str:
        """Return words such as `GPU 2` or `GPUs 0, 1`."""
        indices = [str(gpu.index) for gpu in self.gpus.all() if gpu.uuid in uuids]
        noun = "GPU" if len(indices) == 1 else "GPUs"
        return f"{noun} {', '.join(indices)}"

    def owners(self) -> models.QuerySet[User]:
        co_owners = Membership.objects.filter(team=self.team_id, is_owner=True).values("user")
        return User.objects.filter(models.Q(pk=self.owner_id) | models.Q(pk__in=co_owners), is_active=True)

    def bookers(self) -> set[tuple[int, str]] | None:
        """Return who may book the host, as pairs of a user and a team, or None if everyone may.

        The host's owner needs no team, and is paired with an empty one.
        """
        if self.is_withdrawn:
            return set()
        if not self.is_restricted:
            return None
        members = Membership.objects.filter(models.Q(team=self.team_id) | models.Q(team__borrowed_hosts=self))
        return {(self.owner_id, ""), *members.values_list("user", "team")}

    @property
    def cpus(self) -> int | None:
        return _offered(self.offered_cpus, self.total_cpus)

    @property
    def memory_mib(self) -> int | None:
        for_running_tasks = self.total_memory_mib and max(0, self.total_memory_mib - self.pause_room_mib)
        return _offered(self.offered_memory_mib, for_running_tasks)

    @property
    def pauses_tasks(self) -> bool:
        return self.pause_seconds > 0

    @property
    def features(self) -> frozenset[str]:
        """What the host allows, in the same words as `Task.features`."""
        features = {f"registry {name}" for name in self.registries}
        if self.network:
            features.add("network")
        if self.network and not self.allowed_hosts:
            features.add("network in a container")
        if self.projects is not None:
            features.add("upgrade")
        if self.sessions:
            features.add("sessions")
        if self.installs:
            features.add("install")
        if self.takes_manifests:
            features.add("data_path")
        if self.checks and not self.current_reclaims:
            features.add("check")
        if self.gpu_shares:
            features.add("share")
        if self.holds:
            features.update(f"hold {account.user_id}" for account in self.accounts.all())
        return frozenset(features)

    @property
    def project_offer(self) -> ProjectOffer:
        return msgspec.convert(self.projects or {}, ProjectOffer)

    @property
    def unenforced_limits(self) -> list[str]:
        return [limit for limit in ("cpus", "memory", "processes", "disk") if limit not in self.enforced_limits]

    @property
    def current_reclaims(self) -> list["Reclaim"]:
        now = timezone.now()
        return [reclaim for reclaim in self.reclaims.all() if reclaim.until is None or reclaim.until > now]

    @property
    def channel(self) -> str:
        return f"host.{self.pk}"


def _offered(offer: int | None, total: int | None) -> int | None:
    known_amounts = [amount for amount in (offer, total) if amount is not None]
    return min(known_amounts, default=None)


class UnixAccount(models.Model):
    """Who a user is on a host. Its owner makes the account; gputide only goes by its name."""

    host = models.ForeignKey(Host, models.CASCADE, related_name="accounts", db_index=False)
    user = models.ForeignKey(User, models.CASCADE, related_name="+")
    name = models.CharField(max_length=64)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["host", "user"], name="one_account_on_a_host")]

    def __str__(self) -> str:
        return self.name


class Gpu(models.Model):
    """A card, known by its UUID. Its index can change at any reboot."""

    class Status(models.TextChoices):
        OK = "ok", "Ready"
        BUSY = "busy", "In use outside gputide"
        UNKNOWN = "unknown", "Cannot tell whether it is idle"
        WITHDRAWN = "withdrawn", "Not fit to lend"
        MISSING = "missing", "Not reported by the host"

    host = models.ForeignKey(Host, models.CASCADE, related_name="gpus")
    uuid = models.CharField(max_length=200)
    index = models.PositiveIntegerField()
    model = models.CharField(max_length=200)
    memory_mib = models.PositiveIntegerField(null=True, blank=True)
    tflops = models.FloatField(null=True, blank=True)
    simulated = models.BooleanField(default=False)
    status = models.CharField(max_length=20, choices=Status, default=Status.OK)
    fault = models.TextField(blank=True, help_text="Why it is withdrawn.")

    class Meta:
        ordering = ["index", "uuid"]
        constraints = [models.UniqueConstraint(fields=["host", "uuid"], name="gpu_uuid_unique")]

    def __str__(self) -> str:
        return f"GPU {self.index}: {self.kind}"

    @property
    def kind(self) -> str:
        """The model, marked if it is simulated, so that such runs never inform predictions for the real card."""
        return self.model + _SIMULATED_LABEL if self.simulated else self.model

    @property
    def is_broken(self) -> bool:
        return self.status in (self.Status.WITHDRAWN, self.Status.MISSING)

    @property
    def reading(self) -> dict[str, Any]:
        """The latest telemetry, unless it is no longer current."""
        return self.host.readings.get(self.uuid, {}) if self.host.online else {}


def is_simulated(gpu_kind: str) -> bool:
    return gpu_kind.endswith(_SIMULATED_LABEL)


def model_of(gpu_kind: str) -> str:
    """Return the model in a `Gpu.kind`, without the label of a simulated card."""
    return gpu_kind.removesuffix(_SIMULATED_LABEL)


class Sample(models.Model):
    """One reading of a GPU's telemetry."""

    READINGS = ("utilisation_percent", "memory_used_mib", "power_watts", "temperature_celsius")

    gpu = models.ForeignKey(Gpu, models.CASCADE, related_name="samples", db_index=False)
    at = models.DateTimeField(db_index=True)
    utilisation_percent = models.PositiveIntegerField(null=True)
    memory_used_mib = models.PositiveIntegerField(null=True)
    power_watts = models.FloatField(null=True)
    temperature_celsius = models.PositiveIntegerField(null=True)
    owner_use = models.PositiveSmallIntegerField(null=True, help_text="1 if something other than a task was using it.")

    class Meta:
        indexes = [models.Index(fields=["gpu", "at"], name="sample_by_gpu")]

    def __str__(self) -> str:
        return f"GPU {self.gpu_id} at {self.at}"


class MeanSample(models.Model):
    """The mean of a GPU's samples over some minutes or an hour. It is kept for longer than they are.

    A reading that none of the samples had is null.
    """

    gpu = models.ForeignKey(Gpu, models.CASCADE, related_name="+", db_index=False)
    at = models.DateTimeField(help_text="When that time began.")
    seconds = models.PositiveIntegerField()
    utilisation_percent = models.FloatField(null=True)
    memory_used_mib = models.FloatField(null=True)
    power_watts = models.FloatField(null=True)
    temperature_celsius = models.FloatField(null=True)
    owner_use = models.FloatField(null=True)

    class Meta:
        indexes = [models.Index(fields=["seconds", "at"], name="mean_by_age")]
        constraints = [models.UniqueConstraint(fields=["gpu", "seconds", "at"], name="one_mean_for_a_time")]

    def __str__(self) -> str:
        return f"GPU {self.gpu_id} from {self.at}"
