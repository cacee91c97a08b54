"""What a borrower sends to quote or book a task."""

import re
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from gputide.core import array_indices
from gputide.core.errors import InputError, shown
from gputide.core.host_patterns import Endpoint
from gputide.core.images import registry_of
from gputide.core.limits import (
    MAX_FILES,
    MAX_FOLDER_BYTES,
    MAX_LABEL,
    MAX_PATH_BYTES,
    MAX_PROJECT_NAME,
    MAX_RUN_SECONDS,
)
from gputide.core.paths import clean_path
from gputide.core.projects import pythons, versions
from gputide.core.protocol import HUB_NAME
from gputide.core.signals import DEFAULT_LEAD_SECONDS, MAX_LEAD_SECONDS, SIGNALS, signal_name
from reservations.api.fields import (
    MAX_COUNT,
    FiniteField,
    HostField,
    InstantField,
    Limited,
    MostlyOptional,
    Strict,
    TaskField,
    TeamField,
    UploadField,
    kinds_field,
    optional,
    seconds_field,
)
from reservations.models import Dependency, Input

MAX_GRACE_SECONDS = 3600
MAX_CHECK_SECONDS = 1800
# In characters, each of which may take 4 bytes. Linux allows an argument 128 KiB.
_MAX_ARGUMENT = 30_000
_MAX_ENV = 200
_MAX_PARAMS = 32
_MAX_GPUS = 256
_MAX_RANKS = 1024
_RESERVED_ENV = re.compile(r"GPUTIDE_\w*|(CUDA|NVIDIA)_VISIBLE_DEVICES|CUDA_DEVICE_ORDER")


def _verbatim() -> serializers.CharField:
    return serializers.CharField(trim_whitespace=False, allow_blank=True, max_length=_MAX_ARGUMENT)


def _label(help_text: str) -> serializers.CharField:
    return serializers.CharField(max_length=MAX_LABEL, allow_blank=True, **optional(help_text=help_text))


def _count(help_text: str) -> serializers.IntegerField:
    return serializers.IntegerField(min_value=1, max_value=MAX_COUNT, **optional(help_text=help_text))


@extend_schema_field({"oneOf": [{"type": "number"}, {"type": "string"}, {"type": "boolean"}]})
class ParamField(serializers.Field):
    def to_internal_value(self, data: Any) -> float | str:
        if isinstance(data, int | float):
            return float(FiniteField(min_value=-1e18, max_value=1e18).run_validation(data))
        return str(
            serializers.CharField(max_length=MAX_LABEL, allow_blank=True, trim_whitespace=False).run_validation(data)
        )


class InputSerializer(Strict):
    upload = UploadField()
    path = serializers.CharField(max_length=MAX_PATH_BYTES, trim_whitespace=False, allow_blank=True, default=".")
    unpack = serializers.BooleanField(default=False, help_text="Open a tar or zip into `path`.")

    def validate(self, attrs: dict[str, Any]) -> Input:
        return Input(**attrs)


class AfterSerializer(Strict):
    task = TaskField(source="earlier")
    on = serializers.ChoiceField(Dependency.On.choices, default=Dependency.On.COMPLETED)
    path = serializers.CharField(
        max_length=MAX_PATH_BYTES, allow_null=True, default=".", help_text="Where its outputs go. Null takes none."
    )

    def validate(self, attrs: dict[str, Any]) -> Dependency:
        return Dependency(earlier=attrs["earlier"], on=attrs["on"], path=attrs["path"] or "")


@extend_schema_field({"oneOf": [{"type": "array", "items": {"type": "integer"}}, {"type": "string"}]})
class IndicesField(serializers.Field):
    def to_internal_value(self, data: Any) -> tuple[list[int], int | None]:
        if isinstance(data, str):
            try:
                return array_indices.parse_array(data)
            except InputError as error:
                raise serializers.ValidationError(str(error)) from None
        index = serializers.IntegerField(min_value=0, max_value=array_indices.MAX_INDEX)
        listed = Limited(child=index, min_length=1, max_length=array_indices.MAX_SIZE).run_validation(data)
        return sorted(set(listed)), None


class ArraySerializer(Strict):
    indices = IndicesField(help_text="A list, or Slurm's spelling, such as 0-15:4.")
    max_running = _count("How many may be booked at once.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        indices, max_running = attrs["indices"]
        return {"indices": indices, "max_running": attrs.get("max_running") or max_running}


class SlurmSerializer(Strict):
    output = serializers.CharField(
        max_length=200, allow_blank=True, required=False, help_text="A file for a copy of the log, as in sbatch."
    )
    ntasks = serializers.IntegerField(
        min_value=1, max_value=_MAX_RANKS, required=False, help_text="How many ranks `srun` starts. 1 by default."
    )
    ntasks_per_node = serializers.IntegerField(min_value=1, max_value=_MAX_RANKS, required=False)
    gpus_per_task = serializers.IntegerField(
        min_value=1, max_value=_MAX_GPUS, required=False, help_text="Each rank sees only so many GPUs."
    )

    def validate_output(self, pattern: str) -> str:
        if not pattern:
            return ""
        try:
            return clean_path(pattern)
        except InputError as error:
            raise serializers.ValidationError(str(error)) from None


class ProjectSerializer(Strict):
    python = serializers.CharField(max_length=300, required=False, help_text="A range of versions, such as >=3.11.")
    hosts = Limited(
        child=serializers.CharField(max_length=300), max_length=100, required=False, help_text="Its packages' sources."
    )
    conda_channels = Limited(child=serializers.CharField(max_length=200), max_length=100, required=False)
    has_plain_list = serializers.BooleanField(required=False, help_text="It has a list that an older agent reads.")
    is_plain = serializers.BooleanField(required=False, help_text="It declares nothing besides that list.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        try:
            versions.satisfying(attrs.get("python", ""), [])
            for host in attrs.get("hosts", []):
                Endpoint.of(host)
        except InputError as error:
            raise serializers.ValidationError(str(error)) from None
        return attrs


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


class TaskBodySerializer(MostlyOptional):
    """A field that is null counts as left out."""

    command = Limited(child=_verbatim(), **optional(min_length=1, max_length=5000))
    template = serializers.CharField(max_length=50, **optional(help_text="In place of a command. It takes `params`."))
    hold = serializers.BooleanField(source="is_hold", **optional(help_text="In place of a command: you log in."))
    name = _label("For your own use.")
    team = TeamField(**optional(help_text="Whose quota and accounts it counts in. By default, your first."))
    notify = kinds_field(**optional(help_text="The notices to mail, in place of your usual ones."))
    inputs = Limited(child=InputSerializer(), **optional(max_length=1000))
    datasets = Limited(
        child=serializers.CharField(max_length=220 + MAX_PATH_BYTES),
        **optional(
            max_length=16,
            help_text="NAME or USER/NAME. Read-only, in /data/NAME. With :PATH after it, also there in the folder.",
        ),
    )
    env = serializers.DictField(child=_verbatim(), **optional())
    secrets = serializers.DictField(
        child=_verbatim(), **optional(help_text="Variables that are encrypted, never shown, and masked in the log.")
    )
    slurm = SlurmSerializer(**optional(help_text="For a batch script, which gets SLURM_JOB_ID and `srun`."))
    network = serializers.BooleanField(**optional(help_text="Run only where the owner allows a network."))
    install = serializers.BooleanField(
        **optional(help_text="Install what the folder declares first, as in uv.lock or requirements.txt.")
    )
    install_from = serializers.CharField(
        max_length=300, allow_blank=True, **optional(help_text="The file that counts, with any extras in brackets.")
    )
    python = serializers.CharField(
        max_length=100, allow_blank=True, **optional(help_text="In place of the project's own: 3.12, >=3.11 or any.")
    )
    project = ProjectSerializer(
        **optional(help_text="What the folder needs of a host, for a quote before the upload. By default it is read.")
    )
    models = Limited(
        child=serializers.RegexField(HUB_NAME, error_messages={"invalid": "Write a model like org/name."}),
        source="hub_models",
        **optional(max_length=16, help_text="Hugging Face models to fetch before the start."),
    )
    setup = serializers.CharField(
        max_length=_MAX_ARGUMENT, allow_blank=True, **optional(help_text="A shell command to run before the start.")
    )
    image = serializers.CharField(
        max_length=500, allow_blank=True, **optional(help_text="A container image to run in, with its registry.")
    )
    check = serializers.BooleanField(
        source="is_check", **optional(help_text="Only try it, now, and measure its pace. 409 if nothing is free.")
    )
    check_seconds = seconds_field(MAX_CHECK_SECONDS, **optional(help_text="How long a check runs. 60 by default."))
    interactive = serializers.BooleanField(
        source="is_interactive",
        **optional(help_text="You will work inside it. It is released if it sits idle while others wait."),
    )

    gpus = serializers.IntegerField(
        min_value=0, max_value=_MAX_GPUS, **optional(help_text="1 by default. They are all of one model, on one host.")
    )
    gpu_model = _label("Whole words of the model's name, such as A100 or RTX 4090.")
    min_gpu_memory_mib = _count("Selects cards by their advertised size.")
    gpu_share_mib = _count("Book only this much of one card's memory, where its owner allows that. Cooperative.")
    cpus = _count("1 by default.")
    memory_mib = _count("By default, the GPUs' share of what the host offers. With no GPU, the CPUs' share.")
    all_memory = serializers.BooleanField(**optional(help_text="All that the host offers, so it is alone there."))
    right_size = serializers.BooleanField(
        **optional(help_text="Take fewer CPUs or less memory, where that is as fast. By default, as your account says.")
    )
    host = HostField(source="only_host", **optional())

    time_seconds = seconds_field(MAX_RUN_SECONDS, **optional(help_text="Booked in full, and the task's limit."))
    max_time_seconds = seconds_field(MAX_RUN_SECONDS, **optional(help_text="A cap on a predicted booking."))
    risk = FiniteField(min_value=1e-6, max_value=0.99, **optional(help_text="Of not finishing in the reservation."))
    workload = _label("Runs of one workload predict each other. By default, your runs of this program and script.")
    project_name = serializers.CharField(
        max_length=MAX_PROJECT_NAME,
        allow_blank=True,
        **optional(help_text="Part of the default workload, so that your projects do not predict each other."),
    )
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
    end_at = InstantField(
        **optional(
            help_text="With `start_at`, in place of a time: when its GPUs are free again, after grace and turnover."
        )
    )
    not_before = InstantField(**optional())
    latest_start = InstantField(**optional(help_text="Refuse the task unless a start by then can be promised."))
    deadline = InstantField(**optional(help_text="Its reserved time ends by then."))
    standby = serializers.BooleanField(
        **optional(help_text="Run only in idle time, with no promise and no quota, and give way to other tasks.")
    )
    after = Limited(child=AfterSerializer(), **optional(max_length=100))
    array = ArraySerializer(**optional(help_text="A task for each index. The reply is their parent."))

    grace_seconds = seconds_field(MAX_GRACE_SECONDS, least=0, **optional(help_text="To SIGKILL. 30 by default."))
    requeue = serializers.BooleanField(**optional(help_text="Start again if it is interrupted. True by default."))
    pause = serializers.BooleanField(
        source="allows_pause", **optional(help_text="A host may pause it, in place of stopping it. True by default.")
    )
    signal = SignalSerializer(**optional(help_text="A warning ahead of each stop, for the processes that handle it."))
    resumable = serializers.BooleanField(
        **optional(help_text="It goes on from its own files, so it may run in pieces.")
    )
    resume_args = Limited(
        child=_verbatim(), **optional(max_length=1000, help_text="Added to the command from the second attempt on.")
    )

    def to_internal_value(self, data: Any) -> Any:
        attrs = super().to_internal_value(data)
        attrs["asked"] = {name: value for name, value in data.items() if name != "secrets"}
        return attrs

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

    def validate_python(self, python: str | None) -> str | None:
        try:
            if python:
                pythons.parse_choice(python)
        except InputError as error:
            raise serializers.ValidationError(str(error)) from None
        return python

    def validate_env(self, env: dict[str, str] | None) -> dict[str, str] | None:
        _check_names(env, _MAX_ENV, r"[A-Za-z_][A-Za-z0-9_]{0,199}")
        for name in env or ():
            if _RESERVED_ENV.fullmatch(name):
                raise serializers.ValidationError(f"{name} is set by gputide.")
        return env

    validate_secrets = validate_env

    def validate_params(self, params: dict[str, Any] | None) -> dict[str, Any] | None:
        _check_names(params, _MAX_PARAMS, r"[\w. -]{1,100}")
        return params

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        """Flatten the nested objects, and drop the fields that are null."""
        attrs.update(attrs.pop("signal", None) or {})
        attrs.update(attrs.pop("array", None) or {})
        return {name: value for name, value in attrs.items() if value is not None}


def _check_names(values: dict[str, Any] | None, most: int, pattern: str) -> None:
    if len(values or ()) > most:
        raise serializers.ValidationError(f"It may have at most {most} entries.")
    for name in values or ():
        if not re.fullmatch(pattern, name):
            raise serializers.ValidationError(f"{shown(name)} is not a valid name.")


class QuoteBodySerializer(TaskBodySerializer):
    unsent_files = serializers.IntegerField(
        **optional(min_value=0, max_value=MAX_FILES, help_text="How many files `unsent_bytes` are in.")
    )
    unsent_bytes = serializers.IntegerField(
        min_value=0, max_value=MAX_FOLDER_BYTES, **optional(help_text="The size of inputs that are not uploaded yet.")
    )


class RerunBodySerializer(TaskBodySerializer):
    resume = serializers.BooleanField(**optional(help_text="Begin from the files that the task left."))


class BulkSerializer(Strict):
    tasks = Limited(child=serializers.DictField(), min_length=1, max_length=1000, help_text="Bodies.")


class CancelSerializer(Strict):
    ids = Limited(child=serializers.CharField(max_length=64), required=False, max_length=1000)
    all = serializers.BooleanField(default=False, help_text="Every task of yours that has not ended.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        has_ids = "ids" in attrs
        if has_ids == attrs["all"]:
            raise serializers.ValidationError("Give either ids or all.")
        return attrs
