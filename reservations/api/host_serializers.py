"""The bodies and replies of the routes of hosts."""

from datetime import datetime, timedelta
from typing import Any

from django.utils import timezone
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from gputide.core.units import DAY, HOUR
from reservations import access
from reservations.api.authentication import user_of
from reservations.api.fields import (
    MAX_COUNT,
    InstantField,
    Limited,
    Strict,
    TeamField,
    UserField,
    optional,
    seconds_field,
    uuids_field,
)
from reservations.models import Gpu, Host, Reclaim, Reservation, Sample, Task
from reservations.services.hosts.reclaims import DEFAULT_NOTICE_SECONDS

_TEN_YEARS = timedelta(days=3660)


class ProcessSerializer(serializers.Serializer):
    pid = serializers.IntegerField()
    name = serializers.CharField()
    user = serializers.CharField()
    memory_mib = serializers.IntegerField(allow_null=True)
    task_id = serializers.CharField(help_text="Empty unless the process is a task's.")


class GpuSerializer(serializers.ModelSerializer):
    """A reading is null when the card does not give it, or the host is offline."""

    status = serializers.CharField(help_text="ok, busy, unknown, withdrawn (see `fault`) or missing.")
    utilisation_percent = serializers.IntegerField(source="reading.utilisation_percent", allow_null=True)
    memory_used_mib = serializers.IntegerField(source="reading.memory_used_mib", allow_null=True)
    power_watts = serializers.FloatField(source="reading.power_watts", allow_null=True)
    temperature_celsius = serializers.IntegerField(source="reading.temperature_celsius", allow_null=True)
    processes = serializers.SerializerMethodField(help_text="Null for everyone but the host's owner.")

    class Meta:
        model = Gpu
        fields = ("uuid", "index", "model", "memory_mib", "simulated", "status", "fault", *Sample.READINGS, "processes")

    @extend_schema_field(ProcessSerializer(many=True, allow_null=True))
    def get_processes(self, gpu: Gpu) -> Any:
        processes = gpu.reading.get("processes")
        if processes is None or not access.manages(user_of(self.context["request"]), gpu.host):
            return None
        return ProcessSerializer(processes, many=True).data


class ReclaimSerializer(serializers.ModelSerializer):
    gpu_uuids = serializers.ListField(child=serializers.CharField())
    status = serializers.CharField(help_text="unconfirmed until the host answers, then stopping, then free.")

    class Meta:
        model = Reclaim
        fields = ("id", "mode", "gpu_uuids", "created_at", "until", "free_by", "status")


class HostSerializer(serializers.ModelSerializer):
    owner = serializers.CharField(source="owner.username")
    team = TeamField(allow_null=True, help_text="The owners of this team own the host too.")
    lent_to = serializers.SerializerMethodField(help_text="The other teams that may book it. Null is everyone.")
    status = serializers.CharField(help_text="waiting (for its agent to join), online or offline.")
    withdrawn = serializers.BooleanField(
        source="is_withdrawn", help_text="Its owner's account is closed, so nobody may book it until it is handed over."
    )
    gpus = GpuSerializer(many=True)
    cpus = serializers.IntegerField(allow_null=True, help_text="The CPUs that are offered to tasks.")
    memory_mib = serializers.IntegerField(allow_null=True, help_text="The memory that is offered to tasks.")
    registries = serializers.ListField(child=serializers.CharField(), help_text="The registries whose images it runs.")
    shared_folders = serializers.ListField(
        child=serializers.CharField(), help_text="The folders that every task can read."
    )
    unenforced_limits = serializers.ListField(
        child=serializers.CharField(),
        help_text="The limits that the host cannot enforce, out of cpus, memory, processes and disk.",
    )
    pauses_tasks = serializers.BooleanField(help_text="Whether it offers to pause tasks.")
    reclaims = ReclaimSerializer(source="current_reclaims", many=True)
    accounts = serializers.SerializerMethodField(
        help_text="Unix accounts by username. An owner sees them all, and others see their own."
    )

    class Meta:
        model = Host
        fields = (
            "id",
            "name",
            "owner",
            "team",
            "lent_to",
            "status",
            "withdrawn",
            "seen_at",
            "problem",
            "agent_version",
            "gpus",
            "reclaims",
            "cpus",
            "memory_mib",
            "total_cpus",
            "total_memory_mib",
            "turnover_seconds",
            "gpu_shares",
            "holds",
            "ends_holds",
            "accounts",
            "ssh_address",
            "no_show_seconds",
            "isolation",
            "unenforced_limits",
            "network",
            "allowed_hosts",
            "sessions",
            "pauses_tasks",
            "pause_room_mib",
            "pause_obstacle",
            "installs",
            "checks",
            "registries",
            "hours",
            "hours_zone",
            "shared_folders",
        )
        read_only_fields = fields

    def get_accounts(self, host: Host) -> dict[str, str]:
        user = user_of(self.context["request"])
        return {
            account.user.username: account.name
            for account in host.accounts.all()
            if account.user == user or access.manages(user, host)
        }

    def get_lent_to(self, host: Host) -> list[str] | None:
        if not host.is_restricted:
            return None
        return sorted(team.name for team in host.borrowers.all())


class JoinTokenSerializer(serializers.Serializer):
    join_token = serializers.CharField()
    join_command = serializers.CharField(help_text="Runs the agent on a host that has gputide.")
    install_command = serializers.CharField(help_text="Installs the agent as a service on Ubuntu, Debian or RHEL.")


class NewHostSerializer(JoinTokenSerializer, HostSerializer):
    class Meta(HostSerializer.Meta):
        fields = (*HostSerializer.Meta.fields, "join_token", "join_command", "install_command")  # type: ignore[assignment]


class HostBodySerializer(Strict):
    name = serializers.CharField(max_length=64)
    cpus = serializers.IntegerField(
        source="offered_cpus", min_value=1, max_value=MAX_COUNT, **optional(help_text="Null offers all.")
    )
    memory_mib = serializers.IntegerField(
        source="offered_memory_mib", min_value=1, max_value=MAX_COUNT, **optional(help_text="Null offers all.")
    )
    team = TeamField(**optional(help_text="A team that you own. Its owners manage the host, and its members book it."))
    lent_to = Limited(child=TeamField(), source="borrowers", **optional(max_length=200, help_text="Null is everyone."))
    turnover_seconds = seconds_field(HOUR, least=0, required=False)
    gpu_shares = serializers.BooleanField(required=False, help_text="Let tasks book part of a GPU's memory.")
    holds = serializers.BooleanField(required=False, help_text="Let those in `accounts` book GPUs and log in.")
    accounts = serializers.DictField(
        child=serializers.RegexField(
            r"^\w[\w.@-]*\Z", max_length=64, allow_null=True, error_messages={"invalid": "That is no Unix account."}
        ),
        required=False,
        help_text="Unix accounts by username. Null removes one, and those that are not named stay.",
    )
    ssh_address = serializers.RegexField(
        r"^[A-Za-z0-9][A-Za-z0-9_.-]*(:[0-9]{1,5})?\Z",
        max_length=260,
        required=False,
        allow_blank=True,
        error_messages={"invalid": "Write it like gpu1.example.org, or with :2222 for a port."},
    )
    no_show_seconds = seconds_field(DAY, required=False, help_text="The time after which an unused hold is released.")

    def validate_name(self, name: str) -> str:
        if not name.isprintable():
            raise serializers.ValidationError("It may have only printable characters.")
        return name


class HostChangeSerializer(HostBodySerializer):
    owner = UserField(required=False, help_text="Hand the host over to this user, who must be allowed to lend.")
    dry_run = serializers.BooleanField(required=False, help_text="Only say which tasks would lose their places.")


class ReclaimBodySerializer(Strict):
    mode = serializers.ChoiceField(Reclaim.Mode.choices)
    notice_seconds = seconds_field(7 * DAY, least=0, default=DEFAULT_NOTICE_SECONDS)
    gpu_uuids = uuids_field()
    gpu_count = serializers.IntegerField(min_value=1, **optional())
    until = InstantField(**optional(help_text="By default, the end of the current or coming lent stretch."))
    seen_running = Limited(
        child=serializers.CharField(max_length=64),
        **optional(max_length=10_000, help_text="The running tasks of a dry run. 409 if any other would be stopped."),
    )
    dry_run = serializers.BooleanField(default=False)


class ReclaimEffectSerializer(ReclaimSerializer):
    affected = serializers.ListField(child=serializers.CharField(), help_text="The ids of the affected tasks.")
    tasks = serializers.ListField(
        child=serializers.DictField(),
        help_text="The `id`, `user` and `running` of each affected task. `paused` is true for one that stands paused, "
        "or that will be paused if the host has room for it.",
    )

    class Meta(ReclaimSerializer.Meta):
        fields = (*ReclaimSerializer.Meta.fields, "affected", "tasks")  # type: ignore[assignment]


class RangeSerializer(serializers.Serializer):
    def get_fields(self) -> dict[str, serializers.Field]:
        # `from` is a keyword in Python, so it cannot be declared as an attribute.
        return {"from": InstantField(required=False), "to": InstantField(required=False)}

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        for name, moment in attrs.items():
            if isinstance(moment, datetime) and abs(moment - timezone.now()) > _TEN_YEARS:
                raise serializers.ValidationError({name: "It must be within ten years of today."})
        return attrs


class AvailabilitySerializer(RangeSerializer):
    def get_fields(self) -> dict[str, serializers.Field]:
        free = serializers.BooleanField(default=False, help_text="Leave out the time that is booked.")
        return super().get_fields() | {"free": free}


class StretchSerializer(serializers.Serializer):
    start = serializers.DateTimeField()
    end = serializers.DateTimeField()
    gpu_uuids = serializers.ListField(child=serializers.CharField())


class SampleSerializer(serializers.ModelSerializer):
    gpu_uuid = serializers.CharField(source="gpu.uuid")
    simulated = serializers.BooleanField(source="gpu.simulated")

    class Meta:
        model = Sample
        fields = ("at", "gpu_uuid", "simulated", *Sample.READINGS)


class UseSerializer(serializers.ModelSerializer):
    """A task as its host's owner sees it: who, when and on which cards, but not its command, files or log."""

    task = serializers.CharField(source="task_id")
    user = serializers.CharField(source="task.user.username")
    gpu_uuids = serializers.ListField(child=serializers.CharField())
    planned_start = serializers.DateTimeField(source="starts_at")
    reserved_until = serializers.DateTimeField()

    class Meta:
        model = Reservation
        fields = (
            "task",
            "user",
            "stage",
            "gpu_uuids",
            "cpus",
            "memory_mib",
            "planned_start",
            "reserved_until",
            "started_at",
            "ended_at",
        )


class PausedTaskSerializer(serializers.Serializer):
    task = serializers.CharField(source="task_id")
    user = serializers.CharField(source="task.user.username")
    gpu_uuid = serializers.CharField()
    memory_mib = serializers.IntegerField(source="held_mib")
    paused_at = serializers.DateTimeField()
    planned_start = serializers.DateTimeField(
        source="task.reservation.starts_at", allow_null=True, help_text="When it goes on."
    )


class AwaitedSerializer(serializers.Serializer):
    awaited = serializers.ListField(
        child=serializers.CharField(), help_text="The ids of the tasks whose log and files are still on the host."
    )


class AffectedSerializer(serializers.Serializer):
    affected = serializers.ListField(
        child=serializers.CharField(), help_text="The ids of the tasks that are moved or stopped early."
    )


def affected_field(tasks: list[Task]) -> dict[str, list[str]]:
    """Return the field of `AffectedSerializer`, to be merged into a reply."""
    return {"affected": [task.pk for task in tasks]}


class HostEffectSerializer(AffectedSerializer, HostSerializer):
    class Meta(HostSerializer.Meta):
        fields = (*HostSerializer.Meta.fields, "affected")  # type: ignore[assignment]
