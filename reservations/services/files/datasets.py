"""Named data sets, and their copies on hosts."""

from collections.abc import Collection, Sequence
from itertools import permutations
from pathlib import PurePosixPath

from django.db import transaction
from django.utils import timezone

from gputide.core.errors import InputError, shown
from gputide.core.paths import DatasetReference
from reservations import access
from reservations.messages import AuditMessage
from reservations.models import Dataset, Input, Team, Upload, User
from reservations.services.base import events, permissions
from reservations.services.base.errors import Conflict, Forbidden, Invalid
from reservations.services.files import host_caches, inputs, uploads


def check(upload: Upload) -> None:
    """Refuse an upload that is not a valid archive.

    The first check of an upload reads all of it, so call this before the transaction that stores the data set.
    """
    try:
        inputs.unpacked_bytes(upload)
    except InputError as error:
        raise Invalid("upload", str(error)) from None


@transaction.atomic
def put(user: User, name: str, upload: Upload, **sharing: Team | None) -> Dataset:
    """Store a data set, in place of the user's earlier one with that name. Booked tasks keep the earlier content.

    The data set stays shared with the same team, unless `team` is given.
    """
    if team := sharing.get("team"):
        permissions.check_member(user, team)
    check(upload)
    replaced_upload_ids = list(user.datasets.filter(name=name).values_list("upload", flat=True))
    fields = {"upload": upload, "created_at": timezone.now(), **sharing}
    dataset, _ = user.datasets.update_or_create(name=name, defaults=fields)
    uploads.discard(Upload.objects.filter(pk__in=replaced_upload_ids))
    if team:
        message = AuditMessage.TEAM_DATASET_STORED(dataset=name, team=team.name)
    else:
        message = AuditMessage.DATASET_STORED(dataset=name)
    events.audit(user, "dataset_put", message)
    return dataset


@transaction.atomic
def delete(actor: User, dataset: Dataset) -> None:
    if dataset.user != actor:
        raise Forbidden("not_yours", f"Only {dataset.user} may delete that data set.")
    unended_inputs = dataset.upload.inputs.filter(is_dataset=True, path=dataset.name, task__closed_at=None)
    if in_use := unended_inputs.first():
        raise Conflict("dataset_in_use", f"Task {in_use.task_id} of {in_use.task.user} uses it, and has not ended.")
    events.audit(actor, "dataset_deleted", AuditMessage.DATASET_DELETED(dataset=str(dataset)))
    dataset.delete()
    host_caches.empty(actor.pk)
    uploads.discard(Upload.objects.filter(pk=dataset.upload_id))


def as_inputs(user: User, references: Sequence[str]) -> list[Input]:
    """Return unsaved inputs for the data sets that a task names."""
    datasets = [_find_dataset(user, DatasetReference.parse(reference)) for reference in references]
    uploads_by_name = {dataset.name: dataset.upload for dataset in datasets}
    if len(uploads_by_name) < len(set(datasets)):
        raise Invalid("datasets", "Two of them have the same name, and so the same place in /data.")
    return [Input(upload=upload, path=name, unpack=True, is_dataset=True) for name, upload in uploads_by_name.items()]


def paths_by_name(references: Sequence[str]) -> dict[str, str]:
    """Return the places in the task's folder that have been asked for, by the data set's name."""
    placed = {reference for reference in map(DatasetReference.parse, references) if reference.path}
    for one, other in permutations(placed, 2):
        if one.name == other.name:
            raise Invalid("datasets", f"The data set {shown(one.name)} can be at only one path in the folder.")
        if PurePosixPath(one.path).is_relative_to(other.path):
            raise Invalid("datasets", f"Two data sets would be at {shown(other.path)}, or one inside the other.")
    return {reference.name: reference.path for reference in placed}


def _find_dataset(user: User, reference: DatasetReference) -> Dataset:
    """With no owner, a name means the user's own data set, or else the only one that is shared with them."""
    name = reference.name
    with_that_name = access.datasets(user).filter(name=name)
    matches = list(with_that_name.filter(user__username=reference.owner or user.username))
    if not matches and not reference.owner:
        matches = list(with_that_name)
    if not matches:
        advice = "In a terminal, `gputide data` lists them, and `gputide data put` stores one."
        raise Invalid("datasets", f"You have no data set {shown(reference.full_name)}. {advice}")
    if len(matches) > 1:
        choices = " or ".join(f"{dataset.user}/{name}" for dataset in matches)
        raise Invalid("datasets", f"Say which you mean: {choices}.")
    return matches[0]


def find_unwanted_ids(kept_ids: Collection[str]) -> list[str]:
    """Return the ids of the copies that a host should delete, because no data set and no unended task has them."""
    if not kept_ids:
        return []
    datasets = Dataset.objects.filter(upload__in=kept_ids)
    unended_inputs = Input.objects.filter(upload__in=kept_ids, is_dataset=True, task__closed_at=None)
    wanted_ids = set(datasets.values_list("upload", flat=True))
    wanted_ids.update(unended_inputs.values_list("upload", flat=True))
    return sorted(set(kept_ids) - wanted_ids)
