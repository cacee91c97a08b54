"""Named data sets, and their copies on hosts."""

from collections.abc import Collection, Sequence

from django.db import transaction
from django.utils import timezone

from gputide.core.errors import InputError, shown
from reservations import access
from reservations.messages import AuditMessage
from reservations.models import Dataset, Input, Team, Upload, User
from reservations.services.base import events, permissions
from reservations.services.base.errors import Conflict, Forbidden, Invalid
from reservations.services.files import inputs, uploads


def check(upload: Upload) -> None:
    """It reads the whole archive, so it is done outside a transaction."""
    try:
        inputs.unpacked_bytes(upload)
    except InputError as error:
        raise Invalid("upload", str(error)) from None


@transaction.atomic
def put(user: User, name: str, upload: Upload, **sharing: Team | None) -> Dataset:
    """One of the same name is replaced, but not for tasks that are booked. Its `team` stays unless one is given."""
    if team := sharing.get("team"):
        permissions.check_member(user, team)
    check(upload)
    replaced = list(user.datasets.filter(name=name).values_list("upload", flat=True))
    fields = {"upload": upload, "created_at": timezone.now(), **sharing}
    dataset, _ = user.datasets.update_or_create(name=name, defaults=fields)
    uploads.discard(Upload.objects.filter(pk__in=replaced))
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
    if using := dataset.upload.inputs.filter(is_dataset=True, path=dataset.name, task__closed_at=None).first():
        raise Conflict("dataset_in_use", f"Task {using.task_id} of {using.task.user} uses it, and has not ended.")
    events.audit(actor, "dataset_deleted", AuditMessage.DATASET_DELETED(dataset=str(dataset)))
    dataset.delete()
    uploads.discard(Upload.objects.filter(pk=dataset.upload_id))


def as_inputs(user: User, references: Sequence[str]) -> list[Input]:
    found = {reference: _find(user, reference) for reference in references}
    mounts = {dataset.name: dataset.upload for dataset in found.values()}
    if len(mounts) < len(set(found.values())):
        raise Invalid("datasets", "Two of them have the same name, and so the same place in /data.")
    return [Input(upload=upload, path=name, unpack=True, is_dataset=True) for name, upload in mounts.items()]


def _find(user: User, reference: str) -> Dataset:
    """`NAME` is the user's own, or else the only one that is shared with them. `USER/NAME` says whose."""
    username, _, name = reference.rpartition("/")
    named = access.datasets(user).filter(name=name)
    found = list(named.filter(user__username=username or user.username)) or ([] if username else list(named))
    if not found:
        raise Invalid("datasets", f"You have no data set {shown(reference)}. `gputide data put` stores one.")
    if len(found) > 1:
        raise Invalid("datasets", f"Say which you mean: {' or '.join(f'{each.user}/{name}' for each in found)}.")
    return found[0]


def unwanted(kept_ids: Collection[str]) -> list[str]:
    """Those of a host's copies that it should delete."""
    if not kept_ids:
        return []
    named = Dataset.objects.filter(upload__in=kept_ids).values_list("upload", flat=True)
    booked = Input.objects.filter(upload__in=kept_ids, is_dataset=True, task__closed_at=None)
    return sorted({*kept_ids} - {*named, *booked.values_list("upload", flat=True)})
