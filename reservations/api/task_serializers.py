import re
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from gputide.core.errors import InputError, shown
from gputide.core.images import registry_of
from gputide.core.limits import MAX_FOLDER_BYTES, MAX_LABEL, MAX_PATH_BYTES, MAX_RUN_SECONDS
from gputide.core.signals import DEFAULT_LEAD_SECONDS, MAX_LEAD_SECONDS, SIGNALS, signal_name
from reservations import access
from reservations.api.authentication import user_of
from reservations.api.fields import (
    MAX_COUNT,
    FiniteField,
    HostField,
    InstantField,
    Strict,
    TeamField,
    kinds_field,
    optional,
    seconds_field,
)
from reservations.longpoll import MAX_WAIT_SECONDS
from reservations.models import Event, Input, Output, Task, Upload

MAX_GRACE_SECONDS = 3600
_MAX_ARGUMENT = 30_000  # in characters of up to 4 bytes; Linux takes 128 KiB
_MAX_ENV = 200
_MAX_PARAMS = 32
_RESERVED_ENV = re.compile(r"GPUTIDE_\w*|(CUDA|NVIDIA)_VISIBLE_DEVICES|CUDA_DEVICE_ORDER")


def _verbatim() -> serializers.CharField:
    return serializers.CharField(trim_whitespace=False, allow_blank=True, max_length=_MAX_ARGUMENT)


def _label(help_text: str) -> serializers.CharField:
    return serializers.CharField(max_length=MAX_LABEL, allow_blank=True, **optional(help_text=help_text))


def _count(help_text: str, maximum: int = MAX_COUNT) -> serializers.IntegerField:
    return serializers.IntegerField(min_value=1, max_value=maximum, **optional(help_text=help_text))


@extend_schema_field({"oneOf": [{"type": "number"}, {"type": "string"}, {"type": "boolean"}]})
class ParamField(serializers.Field):
    def to_internal_value(self, data: Any) -> float | str:
        if isinstance(data, int | float):
            return float(FiniteField(min_value=-1e18, max_value=1e18).run_validation(data))
        return str(
            serializers.CharField(max_length=MAX_LABEL, allow_blank=True, trim_whitespace=False).run_validation(data)
        )


class InputSerializer(Strict):
    upload = serializers.CharField(max_length=64, help_text="The id of one of your uploads.")
    path = serializers.CharField(max_length=MAX_PATH_BYTES, trim_whitespace=False, allow_blank=True, default=".")
    unpack = serializers.BooleanField(default=False, help_text="Open a tar or zip into `path`.")

    def validate_upload(self, upload_id: str) -> Upload:
        if upload := access.uploads(user_of(self.context["request"])).filter(pk=upload_id).first():
            return upload
        raise serializers.ValidationError(f"You have no upload {shown(upload_id)}.")

    def validate(self, attrs: dict[str, Any]) -> Input:
        return Input(**attrs)


class SignalSerializer(Strict):
    name = serializers.CharField(max_length=20, source="signal_name", help_text=f"One of {', '.join(SIGNALS)}.")
    lead_seconds = seconds_field(
        MAX_LEAD_SECONDS, least=0, default=DEFAULT_LEAD_SECONDS, source="warning_seconds", help_text="Before SIGTERM."
    )

    def validate_name(self, name: str) -> str:
        try:
            return signal_name(name)
        except InputError as error:
            raise serializers.ValidationError(str(error)) from None


class TaskBodySerializer(Strict):
    """A field that is null counts as left out."""

    command = serializers.ListField(child=_verbatim(), **optional(min_length=1, max_length=5000))
    template = serializers.CharField(max_length=50, **optional(help_text="In place of a command. It takes `params`."))
    name = _label("For your own use.")
    team = TeamField(**optional(help_text="Whose quota and accounts it counts in. By default, your first."))
    notify = kinds_field(**optional(help_text="The notices to mail, in place of your usual ones."))
    inputs = serializers.ListField(child=InputSerializer(), **optional(max_length=1000))
    env = serializers.DictField(child=_verbatim(), **optional())
    network = serializers.BooleanField(**optional(help_text="Run only where the owner allows a network."))
    install = serializers.BooleanField(
        **optional(help_text="Install the folder's requirements.txt, or its pyproject.toml's dependencies, first.")
    )
    setup = serializers.CharField(
        max_length=_MAX_ARGUMENT, allow_blank=True, **optional(help_text="A shell command to run before the start.")
    )
    image = serializers.CharField(
        max_length=500, allow_blank=True, **optional(help_text="A container image to run in, with its registry.")
    )
    check = serializers.BooleanField(
        source="is_check", **optional(help_text="Only try it for a minute, now. 409 if nothing is free.")
    )

    gpus = _count("1 by default. They are all of one model, on one host.", 256)
    gpu_model = _label("Whole words of the model's name, such as A100 or RTX 4090.")
    min_gpu_memory_mib = _count("Selects cards by their advertised size.")
    gpu_share_mib = _count("Book only this much of one card's memory, where its owner allows that. Cooperative.")
    cpus = _count("1 by default.")
    memory_mib = _count("By default, the GPUs' share of what the host offers.")
    host = HostField(source="only_host", **optional())

    time_seconds = seconds_field(MAX_RUN_SECONDS, **optional(help_text="Booked in full, and the task's limit."))
    max_time_seconds = seconds_field(MAX_RUN_SECONDS, **optional(help_text="A cap on a predicted booking."))
    risk = FiniteField(min_value=1e-6, max_value=0.99, **optional(help_text="Of not finishing in the reservation."))
    workload = _label("Runs of one workload predict each other. By default, your runs of this program and script.")
    variant = _label("Which model or version of the workload.")
    work_units = FiniteField(
        min_value=1e-9,
        max_value=1e18,
        error_messages={"min_value": "It must be above 0."},
        **optional(help_text="What run time grows with."),
    )
    params = serializers.DictField(
        child=ParamField(), **optional(help_text="A template's, or else other things that run time depends on.")
    )

    start_at = InstantField(**optional(help_text="An exact time."))
    not_before = InstantField(**optional())
    latest_start = InstantField(**optional(help_text="Refuse the task unless a start by then can be promised."))
    deadline = InstantField(**optional(help_text="Its reserved time ends by then."))

    grace_seconds = seconds_field(MAX_GRACE_SECONDS, least=0, **optional(help_text="To SIGKILL. 30 by default."))
    requeue = serializers.BooleanField(**optional(help_text="Start again if it is interrupted. True by default."))
    signal = SignalSerializer(**optional(help_text="A warning ahead of each stop, for the processes that handle it."))
    resumable = serializers.BooleanField(
        **optional(help_text="It goes on from its own files, so it may run in pieces.")
    )
    resume_args = serializers.ListField(
        child=_verbatim(), **optional(max_length=1000, help_text="Added to the command from the second attempt on.")
    )

    def validate_command(self, command: list[str] | None) -> list[str] | None:
        if command and (not command[0] or command[0].startswith("-")):
            raise serializers.ValidationError("Its first word must name a program.")
        return command

    def validate_image(self, image: str | None) -> str | None:
        try:
            if image:
                registry_of(image)
        except InputError as error:
            raise serializers.ValidationError(str(error)) from None
        return image

    def validate_env(self, env: dict[str, str] | None) -> dict[str, str] | None:
        _check_names(env, _MAX_ENV, r"[A-Za-z_][A-Za-z0-9_]{0,199}")
        if reserved := next(filter(_RESERVED_ENV.fullmatch, env or ()), None):
            raise serializers.ValidationError(f"{reserved} is set by gputide.")
        return env

    def validate_params(self, params: dict[str, Any] | None) -> dict[str, Any] | None:
        _check_names(params, _MAX_PARAMS, r"[\w. -]{1,100}")
        return params

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        attrs |= attrs.pop("signal", None) or {}
        return {name: value for name, value in attrs.items() if value is not None}


def _check_names(values: dict[str, Any] | None, most: int, pattern: str) -> None:
    if len(values or ()) > most:
        raise serializers.ValidationError(f"It may have at most {most} entries.")
    for name in values or ():
        if not re.fullmatch(pattern, name):
            raise serializers.ValidationError(f"{shown(name)} is not a valid name.")


class QuoteBodySerializer(TaskBodySerializer):
    unsent_bytes = serializers.IntegerField(
        min_value=0, max_value=MAX_FOLDER_BYTES, **optional(help_text="The size of inputs that are not uploaded yet.")
    )


class PredictionSerializer(serializers.Serializer):
    expected_seconds = serializers.FloatField(allow_null=True)
    reserved_seconds = serializers.IntegerField()
    basis = serializers.CharField(help_text="trained, new_variant, new_gpu, new_workload, no_history or stated.")
    runs = serializers.IntegerField(help_text="The finished runs of this workload that it rests on.")
    chance = serializers.FloatField(allow_null=True, help_text="Of finishing within reserved_seconds.")


class ProgressSerializer(serializers.Serializer):
    done = serializers.FloatField()
    total = serializers.FloatField()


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
    exit_code = serializers.IntegerField(
        source="reservation.exit_code", allow_null=True, help_text="128 + N after signal N, as in a shell."
    )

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
        )
        read_only_fields = fields

    @extend_schema_field(SignalSerializer(allow_null=True))
    def get_signal(self, task: Task) -> Any:
        return SignalSerializer(task).data if task.signal_name else None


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
    notes = serializers.ListField(child=serializers.CharField(), help_text="What a template found in the inputs.")
    transfer_seconds = serializers.IntegerField(help_text="Allowed for fetching its files. No part of its run time.")
    alternatives = OfferSerializer(many=True, help_text="Other kinds of GPU or, if it does not fit, later times.")

    def to_representation(self, instance: Any) -> dict[str, Any]:
        computed = {"fits": instance.fits, "notes": self.context["notes"]}
        return super().to_representation(vars(instance) | computed | vars(instance.offer or instance))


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


class UploadBodySerializer(Strict):
    file = serializers.FileField(allow_empty_file=True)


class UploadSerializer(serializers.ModelSerializer):
    class Meta:
        model = Upload
        fields = ("id", "sha256", "size_bytes")
