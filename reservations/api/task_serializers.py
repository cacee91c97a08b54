"""How tasks and quotes appear in replies."""

from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from gputide.core.limits import MAX_RUN_SECONDS
from reservations.api.fields import (
    FiniteField,
    LargeReply,
    Strict,
    TeamField,
    seconds_field,
)
from reservations.api.task_body import SignalSerializer
from reservations.longpoll import MAX_WAIT_SECONDS
from reservations.models import Event, Output, State, Task
from reservations.services.notices import ssh_login


class PredictionSerializer(serializers.Serializer):
    expected_seconds = serializers.FloatField(allow_null=True)
    reserved_seconds = serializers.IntegerField()
    basis = serializers.CharField(help_text="trained, new_variant, new_gpu, new_workload, trial, no_history or stated.")
    runs = serializers.IntegerField(help_text="The finished runs of this workload that it rests on.")
    chance = serializers.FloatField(allow_null=True, help_text="Of finishing within reserved_seconds.")
    coefficient = serializers.FloatField(
        allow_null=True, help_text="What USGBDT scales expected_seconds by. It is null with the default predictor."
    )


class ProgressSerializer(serializers.Serializer):
    done = serializers.FloatField()
    total = serializers.FloatField()


class WayInSerializer(serializers.Serializer):
    ssh = serializers.CharField()
    cuda_visible_devices = serializers.CharField(help_text="With CUDA_DEVICE_ORDER=PCI_BUS_ID.")
    jupyter = serializers.CharField(help_text="The same ssh line, with Jupyter's port forwarded.")


class ArrayStateSerializer(serializers.Serializer):
    size = serializers.IntegerField(source="array_size")
    max_running = serializers.IntegerField(source="array_details.max_running", allow_null=True)
    counts = serializers.DictField(
        source="array_details.counts", child=serializers.IntegerField(), help_text="By state."
    )


class SizeSerializer(serializers.Serializer):
    cpus = serializers.IntegerField()
    memory_mib = serializers.IntegerField(allow_null=True)


class SmallerSerializer(SizeSerializer):
    planned_start = serializers.DateTimeField(allow_null=True)
    message = serializers.CharField()


class TaskSerializer(LargeReply):
    id = serializers.CharField()
    name = serializers.CharField()
    team = TeamField(allow_null=True)
    shared_by = serializers.SerializerMethodField(help_text="Whose task it is, if it is not yours.")
    created_at = serializers.DateTimeField()
    check = serializers.BooleanField(source="is_check")
    hold = serializers.BooleanField(source="is_hold")
    interactive = serializers.BooleanField(source="is_interactive")
    standby = serializers.BooleanField(help_text="It has no promise and no claim, and costs no quota.")
    array = serializers.SerializerMethodField()
    parent = serializers.CharField(source="parent_id", allow_null=True)  # type: ignore[assignment]
    array_index = serializers.IntegerField(allow_null=True)

    # Where it stands
    state = serializers.ChoiceField(State.choices)
    final = serializers.BooleanField()
    reason = serializers.CharField()
    message = serializers.CharField()
    exit_code = serializers.IntegerField(allow_null=True, help_text="128 + N after signal N. An array's highest.")
    attempt = serializers.IntegerField()
    saved_seconds = serializers.IntegerField(help_text="The run time of its earlier pieces.")
    prediction = PredictionSerializer(allow_null=True)
    progress = ProgressSerializer(allow_null=True, help_text="From GPUTIDE_PROGRESS_FILE, or from tqdm in its log.")
    promised_start = serializers.DateTimeField(allow_null=True)
    expected_end = serializers.DateTimeField(allow_null=True, help_text="By its progress, or else by its prediction.")
    ended_at = serializers.DateTimeField(allow_null=True)
    files_kept_until = serializers.DateTimeField(allow_null=True, help_text="Inputs, outputs, log and secrets.")
    files_deleted_at = serializers.DateTimeField(allow_null=True)

    # Its reservation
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
    reserved_memory_mib = serializers.IntegerField(source="reservation.memory_mib", allow_null=True)
    peak_memory_mib = serializers.IntegerField(
        source="reservation.peak_memory_mib", allow_null=True, help_text="Cached files count too."
    )
    cpus_used = serializers.FloatField(source="reservation.cpus_used", allow_null=True, help_text="The mean.")
    login = serializers.SerializerMethodField(help_text="For a hold that is booked.")

    # Its program
    command = serializers.ListField(source="program.command", child=serializers.CharField())
    resume_args = serializers.ListField(source="program.resume_args", child=serializers.CharField())
    template = serializers.CharField(source="program.template")
    network = serializers.BooleanField(source="program.network")
    install = serializers.BooleanField(source="program.install")
    models = serializers.ListField(source="program.hub_models", child=serializers.CharField())
    setup = serializers.CharField(source="program.setup")
    image = serializers.CharField(source="program.image")
    workload = serializers.CharField(source="program.workload")
    variant = serializers.CharField(source="program.variant")
    work_units = serializers.FloatField(source="program.work_units", allow_null=True)
    params = serializers.JSONField(source="program.params")

    # Its resources
    gpus = serializers.IntegerField(source="resources.gpus")
    gpu_share_mib = serializers.IntegerField(source="resources.gpu_share_mib", allow_null=True)
    cpus = serializers.IntegerField(source="resources.cpus")
    memory_mib = serializers.IntegerField(source="resources.memory_mib", allow_null=True)
    untrimmed = SizeSerializer(
        source="resources.untrimmed", allow_null=True, help_text="What it asked for, if right-sizing gave it less."
    )

    # Its timing
    time_seconds = serializers.IntegerField(source="timing.time_seconds", allow_null=True)
    max_time_seconds = serializers.IntegerField(source="timing.max_time_seconds", allow_null=True)
    start_at = serializers.DateTimeField(source="timing.start_at", allow_null=True)
    end_at = serializers.DateTimeField(source="timing.end_at", allow_null=True)
    not_before = serializers.DateTimeField(source="timing.not_before", allow_null=True)
    latest_start = serializers.DateTimeField(source="timing.latest_start", allow_null=True)
    deadline = serializers.DateTimeField(source="timing.deadline", allow_null=True)
    grace_seconds = serializers.IntegerField(source="timing.grace_seconds")
    signal = serializers.SerializerMethodField()
    requeue = serializers.BooleanField(source="timing.requeue")
    resumable = serializers.BooleanField(source="timing.resumable")
    pause = serializers.BooleanField(source="timing.allows_pause")

    def get_shared_by(self, task: Task) -> str | None:
        return None

    @extend_schema_field(SignalSerializer(allow_null=True))
    def get_signal(self, task: Task) -> Any:
        return SignalSerializer(task.timing).data if task.timing.signal_name else None

    @extend_schema_field(WayInSerializer(allow_null=True))
    def get_login(self, task: Task) -> Any:
        login = ssh_login.login(task)
        return WayInSerializer(login).data if login else None

    @extend_schema_field(ArrayStateSerializer(allow_null=True))
    def get_array(self, task: Task) -> Any:
        return ArrayStateSerializer(task).data if task.array_size else None


class SharedTaskSerializer(TaskSerializer):
    """Someone else's task. A field is null unless it is listed here, since people type keys into commands too."""

    _SHOWN_FIELDS = (
        "id",
        "name",
        "shared_by",
        "created_at",
        "check",
        "hold",
        "array",
        "parent",
        "array_index",
        "state",
        "final",
        "reason",
        "message",
        "exit_code",
        "attempt",
        "saved_seconds",
        "progress",
        "resumable",
        "host_name",
        "gpu_kind",
        "promised_start",
        "planned_start",
        "started_at",
        "reserved_until",
        "ended_at",
        "files_kept_until",
        "files_deleted_at",
    )

    def get_shared_by(self, task: Task) -> str | None:
        return task.user.username

    def to_representation(self, instance: Any) -> dict[str, Any]:
        reply = super().to_representation(instance)
        return {name: value if name in self._SHOWN_FIELDS else None for name, value in reply.items()}


class WaitCauseSerializer(serializers.Serializer):
    message = serializers.CharField(allow_null=True, help_text="Null unless the task is booked for a later time.")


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
        many=True, default=list, help_text="Several for a task that is resumed or paused. Only the first is promised."
    )


class SuggestionSerializer(serializers.Serializer):
    changes = serializers.DictField(help_text="The fields of the body to change. Null leaves one out.")
    description = serializers.CharField()
    warning = serializers.CharField(help_text="What the change would cost. It may be empty.")
    offer = OfferSerializer()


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
    suggestions = SuggestionSerializer(many=True, help_text="If it does not fit, the changes with which it would.")
    right_size = SmallerSerializer(allow_null=True, help_text="What it would get with `right_size`, if that is less.")

    def to_representation(self, instance: Any) -> dict[str, Any]:
        quote, notes, suggestions = instance
        fields = vars(quote) | {"fits": quote.fits, "notes": notes, "suggestions": suggestions}
        if quote.offer:
            fields |= vars(quote.offer)  # The reply has the best offer's fields beside the quote's own.
        return super().to_representation(fields)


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
        fields = ("path", "size_bytes", "sha256", "executable", "mode", "modified_at")


class EventSerializer(serializers.ModelSerializer):
    message = serializers.CharField()

    class Meta:
        model = Event
        fields = ("at", "kind", "message")
