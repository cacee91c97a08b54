"""Named data sets, and their copies on hosts."""

from collections.abc import Collection, Sequence

from django.db import transaction

from gputide.core.errors import InputError, shown
from reservations import access
from reservations.models import Dataset, Input, Team, Upload, User
from reservations.services import events, inputs, teams, uploads
from reservations.services.errors import Conflict, Forbidden, Invalid


def check(upload: Upload) -> None:
    """It reads the whole archive, so it is done outside a transaction."""
    try:
        inputs.unpacked_bytes(upload)
    except InputError as error:
        raise Invalid("upload", str(error)) from None


@transaction.atomic
def put(user: User, name: str, upload: Upload, team: Team | None = None) -> Dataset:
    """One of the same name is replaced, but tasks that are booked already keep the files that they were booked with."""
    check(upload)
    replaced = list(user.datasets.filter(name=name).values_list("upload", flat=True))
    fields = {"upload": upload, "team": team and teams.to_charge(user, team)}
    dataset, _ = user.datasets.update_or_create(name=name, defaults=fields)
    uploads.discard(Upload.objects.filter(pk__in=replaced))
    events.audit(user, "dataset_put", f"Stored the data set {name}{f', for the team {team}' if team else ''}.")
    return dataset


@transaction.atomic
def delete(actor: User, dataset: Dataset) -> None:
    if dataset.user != actor:
        raise Forbidden("not_yours", f"Only {dataset.user} may delete that data set.")
    if dataset.upload.inputs.filter(is_dataset=True, path=dataset.name, task__closed_at=None).exists():
        raise Conflict("dataset_in_use", "Tasks that have not ended use it. Wait for them, or cancel them.")
    events.audit(actor, "dataset_deleted", f"Deleted the data set {dataset}.")
    dataset.delete()
    uploads.discard(Upload.objects.filter(pk=dataset.upload_id))


def as_inputs(user: User, names: Sequence[str]) -> list[Input]:
    """By each name the user's own, or else the first that was shared with them."""
    found = []
    for name in dict.fromkeys(names):
        named = access.datasets(user).filter(name=name).order_by("created_at")
        if (dataset := named.filter(user=user).first() or named.first()) is None:
            raise Invalid("datasets", f"You have no data set {shown(name)}. `gputide data ls` lists them.")
        found.append(Input(upload=dataset.upload, path=name, unpack=True, is_dataset=True))
    return found


def unwanted(kept_ids: Collection[str]) -> list[str]:
    """Those of a host's copies that it should delete."""
    if not kept_ids:
        return []
    named = Dataset.objects.filter(upload__in=kept_ids).values_list("upload", flat=True)
    booked = Input.objects.filter(upload__in=kept_ids, is_dataset=True, task__closed_at=None)
    return sorted({*kept_ids} - {*named, *booked.values_list("upload", flat=True)})
