"""What is said of tasks and quotes."""

from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from gputide.core.limits import MAX_RUN_SECONDS
from reservations.api.fields import (
    FiniteField,
    Strict,
    TeamField,
    seconds_field,
)
from reservations.api.task_body import SignalSerializer
from reservations.longpoll import MAX_WAIT_SECONDS
from reservations.models import Event, Output, Task
from reservations.services.notices import ssh_login


class PredictionSerializer(serializers.Serializer):
    expected_seconds = serializers.FloatField(allow_null=True)
    reserved_seconds = serializers.IntegerField()
    basis = serializers.CharField(help_text="trained, new_variant, new_gpu, new_workload, no_history or stated.")
    runs = serializers.IntegerField(help_text="The finished runs of this workload that it rests on.")
    chance = serializers.FloatField(allow_null=True, help_text="Of finishing within reserved_seconds.")


class ProgressSerializer(serializers.Serializer):
    done = serializers.FloatField()
    total = serializers.FloatField()


class WayInSerializer(serializers.Serializer):
    ssh = serializers.CharField()
    cuda_visible_devices = serializers.CharField(help_text="With CUDA_DEVICE_ORDER=PCI_BUS_ID.")
    jupyter = serializers.CharField(help_text="The same ssh line, with Jupyter's port forwarded.")


class ArrayStateSerializer(serializers.Serializer):
    size = serializers.IntegerField(source="array_size")
    max_running = serializers.IntegerField(allow_null=True)
    counts = serializers.DictField(source="array_counts", child=serializers.IntegerField(), help_text="By state.")


class SizeSerializer(serializers.Serializer):
    cpus = serializers.IntegerField()
    memory_mib = serializers.IntegerField(allow_null=True)


class SmallerSerializer(SizeSerializer):
    planned_start = serializers.DateTimeField(allow_null=True)
    message = serializers.CharField()


class TaskSerializer(serializers.ModelSerializer):
    command = serializers.ListField(child=serializers.CharField())
    resume_args = serializers.ListField(child=serializers.CharField())
    signal = serializers.SerializerMethodField()
    final = serializers.BooleanField()
    team = TeamField(allow_null=True)
    check = serializers.BooleanField(source="is_check")
    prediction = PredictionSerializer(allow_null=True)
    progress = ProgressSerializer(allow_null=True, help_text="From GPUTIDE_PROGRESS_FILE, or from tqdm in its log.")
    expected_end = serializers.DateTimeField(allow_null=True, help_text="By its progress, or else by its prediction.")
    host = serializers.CharField(source="reservation.host_id", allow_null=True)
    host_name = serializers.CharField(source="reservation.host.name", allow_null=True)
    isolation = serializers.CharField(source="reservation.host.isolation", allow_null=True)
    gpu_kind = serializers.CharField(
        source="reservation.gpu_kind", allow_null=True, help_text="Says if it is simulated."
    )
    gpu_uuids = serializers.ListField(source="reservation.gpu_uuids", child=serializers.CharField(), allow_null=True)
    planned_start = serializers.DateTimeField(source="reservation.starts_at", allow_null=True)
    reserved_until = serializers.DateTimeField(
        source="reservation.reserved_until", allow_null=True, help_text="When SIGTERM comes."
    )
    started_at = serializers.DateTimeField(source="reservation.started_at", allow_null=True)
    peak_memory_mib = serializers.IntegerField(
        source="reservation.peak_memory_mib", allow_null=True, help_text="Cached files count too."
    )
    ended_at = serializers.DateTimeField(allow_null=True)
    exit_code = serializers.IntegerField(allow_null=True, help_text="128 + N after signal N. An array's highest.")
    reserved_memory_mib = serializers.IntegerField(source="reservation.memory_mib", allow_null=True)
    cpus_used = serializers.FloatField(source="reservation.cpus_used", allow_null=True, help_text="The mean.")
    untrimmed = SizeSerializer(allow_null=True, help_text="What it asked for, if right-sizing gave it less.")
    hold = serializers.BooleanField(source="is_hold")
    login = serializers.SerializerMethodField(help_text="For a hold that is booked.")
    array = serializers.SerializerMethodField()
    files_kept_until = serializers.DateTimeField(allow_null=True, help_text="Inputs, outputs, log and secrets.")

    class Meta:
        model = Task
        fields = (
            *(
                "id",
                "name",
                "command",
                "template",
                "team",
                "created_at",
                "state",
                "final",
                "reason",
                "message",
                "exit_code",
                "attempt",
            ),
            *("host", "host_name", "isolation", "gpu_kind", "gpu_uuids", "gpus", "cpus", "memory_mib", "network"),
            *("promised_start", "planned_start", "reserved_until", "started_at", "ended_at", "prediction"),
            *(
                "time_seconds",
                "max_time_seconds",
                "grace_seconds",
                "start_at",
                "not_before",
                "latest_start",
                "deadline",
            ),
            *(
                "workload",
                "variant",
                "work_units",
                "params",
                "requeue",
                "install",
                "setup",
                "image",
                "check",
                "peak_memory_mib",
            ),
            *("gpu_share_mib", "signal", "resumable", "resume_args", "saved_seconds", "progress", "expected_end"),
            *("hold", "login", "array", "parent", "array_index", "reserved_memory_mib"),
            *("files_kept_until", "files_deleted_at", "standby", "untrimmed", "cpus_used"),
        )
        read_only_fields = fields

    @extend_schema_field(SignalSerializer(allow_null=True))
    def get_signal(self, task: Task) -> Any:
        return SignalSerializer(task).data if task.signal_name else None

    @extend_schema_field(WayInSerializer(allow_null=True))
    def get_login(self, task: Task) -> Any:
        return WayInSerializer(login).data if (login := ssh_login.login(task)) else None

    @extend_schema_field(ArrayStateSerializer(allow_null=True))
    def get_array(self, task: Task) -> Any:
        return ArrayStateSerializer(task).data if task.array_size else None


class PieceSerializer(serializers.Serializer):
    host = serializers.CharField(source="host.pk")
    host_name = serializers.CharField(source="host.name")
    start = serializers.DateTimeField()
    end = serializers.DateTimeField(help_text="When SIGTERM comes.")


class OfferSerializer(serializers.Serializer):
    host = serializers.CharField(source="host.pk", allow_null=True)
    host_name = serializers.CharField(source="host.name", allow_null=True)
    host_owner = serializers.CharField(source="host.owner.username", allow_null=True)
    isolation = serializers.CharField(source="host.isolation", allow_null=True)
    gpu_kind = serializers.CharField(allow_null=True, help_text="Says if it is simulated.")
    network = serializers.BooleanField(allow_null=True, help_text="Whether the task would have one.")
    planned_start = serializers.DateTimeField(allow_null=True)
    promised_start = serializers.DateTimeField(allow_null=True)
    expected_end = serializers.DateTimeField(allow_null=True)
    reserved_until = serializers.DateTimeField(allow_null=True)
    prediction = PredictionSerializer(allow_null=True)
    pieces = PieceSerializer(
        many=True, default=list, help_text="Several for a resumable task. Only the first is promised."
    )


class QuoteSerializer(OfferSerializer):
    fits = serializers.BooleanField()
    runnable = serializers.BooleanField(help_text="False if no host could ever run it.")
    reason = serializers.CharField()
    message = serializers.CharField()
    notes = serializers.ListField(
        child=serializers.CharField(), help_text="Such as what a template found in the inputs."
    )
    transfer_seconds = serializers.IntegerField(help_text="Allowed for fetching its files. No part of its run time.")
    alternatives = OfferSerializer(many=True, help_text="Other kinds of GPU or, if it does not fit, later times.")
    right_size = SmallerSerializer(allow_null=True, help_text="What it would get with `right_size`, if that is less.")

    def to_representation(self, instance: Any) -> dict[str, Any]:
        quote, notes = instance
        return super().to_representation(
            vars(quote) | {"fits": quote.fits, "notes": notes} | vars(quote.offer or quote)
        )


class ExtendSerializer(Strict):
    seconds = seconds_field(MAX_RUN_SECONDS)


class WaitSerializer(serializers.Serializer):
    wait = FiniteField(
        min_value=0, default=0, help_text=f"Seconds to hold the reply; {MAX_WAIT_SECONDS} at most count."
    )
    state = serializers.CharField(default="", help_text="Also answer as soon as the task is not in this state.")
    reason = serializers.CharField(default="", help_text="Or as soon as it has another reason than this.")


class LogQuerySerializer(WaitSerializer):
    offset = serializers.IntegerField(min_value=0, max_value=2**62, default=0)


class OutputSerializer(serializers.ModelSerializer):
    class Meta:
        model = Output
        fields = ("path", "size_bytes", "sha256", "executable")


class EventSerializer(serializers.ModelSerializer):
    class Meta:
        model = Event
        fields = ("at", "kind", "message")
