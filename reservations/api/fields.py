"""What all serializers share."""

import copy
import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Any, Self

from django.http import HttpRequest
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from gputide.core.errors import shown
from gputide.core.paths import NAME
from gputide.core.units import describe_duration
from reservations import access
from reservations.api.authentication import user_of
from reservations.models import Host, Notice, Task, Team, Upload, User
from reservations.services.base import user_lookup

MAX_COUNT = 2**31 - 1
_MAX_UNKNOWN_SHOWN = 10
_MAX_NAME_SHOWN = 80
_YEARS = range(2000, 2100)


class Strict(serializers.Serializer):
    """An unknown field is an error, since a misspelt limit that is silently ignored is worse."""

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, Mapping):
            unknown = [name for name in data if name not in self.fields or self.fields[name].read_only]
            if unknown:
                errors = {name[:_MAX_NAME_SHOWN]: ["Unknown field."] for name in unknown[:_MAX_UNKNOWN_SHOWN]}
                raise serializers.ValidationError(errors)
        return super().to_internal_value(data)


class MostlyOptional(Strict):
    """A request with dozens of optional fields. Building a field is slow, so only those that are needed are built."""

    @classmethod
    def for_bodies(cls, bodies: Sequence[Mapping[str, Any]], request: HttpRequest) -> Self:
        """Return one serializer whose `run_validation` can check each of these bodies."""
        used_names = {name: None for body in bodies for name in body}
        return cls(data=used_names, context={"request": request})

    def get_fields(self) -> dict[str, serializers.Field]:
        data = getattr(self, "initial_data", None)
        if not isinstance(data, Mapping):
            return super().get_fields()
        return {
            name: copy.deepcopy(field)
            for name, field in _unbound_fields(type(self)).items()
            if name in data or field.required or field.default is not serializers.empty
        }


class LargeReply(serializers.Serializer):
    """A reply with dozens of fields, which may be sent for a thousand rows at once.

    Each field's source must be a plain chain of attributes. A field is null if any of those is None. The fields are
    built only once, so none of them may use the serializer's context.
    """

    def to_representation(self, instance: Any) -> dict[str, Any]:
        reply = {}
        for name, field in _bound_fields(type(self)).items():
            value = instance
            for attribute in field.source_attrs:
                value = getattr(value, attribute)
                if value is None:
                    break
            reply[name] = None if value is None else field.to_representation(value)
        return reply


@cache
def _bound_fields(serializer_class: type[serializers.Serializer]) -> dict[str, serializers.Field]:
    return dict(serializer_class().fields)


@cache
def _unbound_fields(serializer_class: type[serializers.Serializer]) -> dict[str, serializers.Field]:
    return serializers.Serializer.get_fields(serializer_class())


class Limited(serializers.ListField):
    """A list whose length is checked before its items are, because each item may cost a query."""

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, list) and self.max_length and len(data) > self.max_length:
            self.fail("max_length", max_length=self.max_length)
        return super().to_internal_value(data)


def validated(
    serializer_class: type[serializers.Serializer], data: Any, request: HttpRequest, *, partial: bool = False
) -> Any:
    """Check a request's body or query, and return its values."""
    if data is None:
        raise serializers.ValidationError("The request has no body.")
    serializer = serializer_class(data=data, context={"request": request}, partial=partial)
    serializer.is_valid(raise_exception=True)
    return serializer.validated_data


def optional(**options: Any) -> dict[str, Any]:
    return {"required": False, "allow_null": True, **options}


def seconds_field(most: int, *, least: int = 1, **options: Any) -> serializers.IntegerField:
    too_long = {"max_value": f"It may be at most {describe_duration(most)}."}
    return serializers.IntegerField(min_value=least, max_value=most, error_messages=too_long, **options)


def parse_moment(value: Any) -> datetime:
    try:
        moment = datetime.fromisoformat(value)
    except (TypeError, ValueError):
        raise serializers.ValidationError("Write it in ISO 8601, like 2027-03-14T19:00:00+01:00.") from None
    if moment.year not in _YEARS:
        raise serializers.ValidationError(f"The year must be from {_YEARS[0]} to {_YEARS[-1]}.")
    return moment


class InstantField(serializers.DateTimeField):
    def to_internal_value(self, value: Any) -> datetime:
        if isinstance(value, str) and "T" in value:
            value = value.replace(" ", "+")  # An unescaped + in a query string arrives as a space.
        moment = parse_moment(value)
        if moment.tzinfo is None:
            raise serializers.ValidationError("It needs an offset, like 2027-03-14T19:00:00+01:00 or ...Z.")
        return self.enforce_timezone(moment)


class FiniteField(serializers.FloatField):
    def to_internal_value(self, data: Any) -> float:
        number = super().to_internal_value(data)
        if not math.isfinite(number):
            self.fail("invalid")
        return number


@extend_schema_field({"type": "string", "description": "A host's id or name."})
class HostField(serializers.Field):
    def to_internal_value(self, data: Any) -> Host:
        reference = serializers.CharField(max_length=64).run_validation(data)
        host = access.find_host(user_of(self.context["request"]), reference)
        if host is None:
            raise serializers.ValidationError(f"There is no host {shown(reference)}.")
        return host

    def to_representation(self, value: Host) -> str:
        return value.pk


@extend_schema_field({"type": "string", "description": "A username or an e-mail address."})
class UserField(serializers.Field):
    def to_internal_value(self, data: Any) -> User:
        reference = serializers.CharField(max_length=254).run_validation(data)
        if user := user_lookup.find_user(reference, field=self.field_name or ""):
            return user
        raise serializers.ValidationError(f"There is no user {shown(reference)}.")

    def to_representation(self, value: User) -> str:
        return value.username


@extend_schema_field({"type": "string", "description": "A team's name."})
class TeamField(serializers.Field):
    def to_internal_value(self, data: Any) -> Team:
        name = serializers.CharField(max_length=64).run_validation(data)
        if team := access.find_team(user_of(self.context["request"]), name):
            return team
        raise serializers.ValidationError(
            f"You know no team {shown(name)}. `gputide teams` lists them, and an admin adds one there."
        )

    def to_representation(self, value: Team) -> str:
        return value.name


@extend_schema_field({"type": "string", "description": "The id of one of your uploads."})
class UploadField(serializers.Field):
    def to_internal_value(self, data: Any) -> Upload:
        upload_id = serializers.CharField(max_length=64).run_validation(data)
        upload = access.find_upload(user_of(self.context["request"]), upload_id)
        if upload is None:
            raise serializers.ValidationError(f"You have no upload {shown(upload_id)}.")
        if upload.is_folder and not upload.is_whole:
            raise serializers.ValidationError(f"Some contents of the folder {upload.pk} are still missing.")
        if not upload.is_whole:
            raise serializers.ValidationError(f"Only {upload.received_bytes:,} bytes of upload {upload.pk} are here.")
        return upload

    def to_representation(self, value: Upload) -> str:
        return value.pk


def hash_field() -> serializers.RegexField:
    return serializers.RegexField(
        r"^[0-9a-f]{64}\Z", error_messages={"invalid": "It must be 64 hex digits, in lower case."}
    )


@extend_schema_field({"type": "string", "description": "The id of one of your tasks."})
class TaskField(serializers.Field):
    def to_internal_value(self, data: Any) -> Task:
        task_id = serializers.CharField(max_length=64).run_validation(data)
        if task := access.find_task(user_of(self.context["request"]), task_id):
            return task
        raise serializers.ValidationError(f"You have no task {shown(task_id)}.")

    def to_representation(self, value: Task) -> str:
        return value.pk


def name_field(**options: Any) -> serializers.RegexField:
    """Make a field for a name that becomes part of an address or a path."""
    invalid = {"invalid": "Use letters, digits, dots, hyphens and underscores, and begin with a letter or a digit."}
    return serializers.RegexField(NAME, max_length=64, error_messages=invalid, **options)


def kinds_field(**options: Any) -> serializers.ListField:
    return Limited(child=serializers.ChoiceField(Notice.Kind.choices), max_length=50, **options)


def uuids_field() -> serializers.ListField:
    return Limited(child=serializers.CharField(max_length=200), **optional(min_length=1, max_length=256))
