"""Which contents a host may fetch, and which it need not send.

Those are only the contents of its attempt's task. A host that merely knows the hash of another of the user's files can
neither fetch that file nor learn that it exists.
"""

from collections.abc import Collection

from django.db.models import Exists, OuterRef, Q, QuerySet

from gputide.core.protocol import WantedContents
from reservations.models import Content, Input, Mention, Output, Task, Upload
from reservations.services.base import locks
from reservations.services.base.errors import Conflict
from reservations.services.store import contents
from reservations.services.store.contents import Stored


def task_of_attempt(host_id: str, token: str) -> Task:
    """Return the task, with no lock on it. A host that does not have the attempt is refused."""
    attempt = locks.open_reservations().filter(host_id=host_id, token=token)
    reservation = attempt.select_related("task__user", "task__timing").first()
    if reservation is None:
        raise Conflict("attempt_over", "That attempt is over.")
    return reservation.task


def input_of_attempt(host_id: str, token: str, upload_id: str) -> Upload:
    """Return an upload for a host to fetch, if it is an input of that open attempt's task or of the task's array."""
    attempt = locks.open_reservations().filter(host_id=host_id, token=token)
    inputs = Input.objects.filter(Q(task__in=attempt.values("task")) | Q(task__in=attempt.values("task__parent")))
    task_input = inputs.filter(upload=upload_id).select_related("upload").first()
    if task_input is None:
        raise Conflict("attempt_over", "That attempt is over, or has no such input.")
    return task_input.upload


def select_of_input(upload: Upload, wanted: WantedContents) -> QuerySet[Content]:
    """Return those of the wanted contents that are the upload itself, or are named in its manifest."""
    users_contents = Content.objects.filter(user=upload.user_id)
    candidates = users_contents.filter(sha256__in=wanted.hashes)
    if not wanted.named_in:
        return candidates.filter(sha256=upload.sha256)
    is_index_or_page = Q(sha256=upload.sha256) | _is_named_in(upload.content_id)
    manifest = users_contents.filter(is_index_or_page, sha256=wanted.named_in).first()
    if manifest is None or not upload.is_folder:
        return candidates.none()
    return candidates.filter(_is_named_in(manifest.pk))


def select_of_outputs(task: Task, wanted: WantedContents) -> QuerySet[Content]:
    """Return those of the wanted contents that the task has saved, or is handed by earlier tasks."""
    return Content.objects.filter(_is_saved_or_handed_down(task), user=task.user_id, sha256__in=wanted.hashes)


def find_known(task: Task, hashes: Collection[str]) -> dict[str, Stored]:
    """Return the contents that the task's host need not send, since it has sent them or may fetch them."""
    users_contents = contents.of_user(task.user_id)
    candidates = contents.find(users_contents, hashes)
    if not candidates:
        return {}
    is_kept = Exists(task.kept_contents.filter(content=OuterRef("pk")))
    known = contents.find(users_contents.filter(is_kept | _is_saved_or_handed_down(task)), candidates)
    input_ids = task.origin.inputs.filter(is_dataset=False).values("upload__content")
    if other_hashes := candidates.keys() - known.keys():
        page_ids = set(Mention.objects.filter(manifest__in=input_ids).values_list("content", flat=True))
        known |= _find_in_pages(page_ids, {sha256: candidates[sha256] for sha256 in other_hashes})
    return known


def _find_in_pages(page_ids: set[int], candidates: dict[str, Stored]) -> dict[str, Stored]:
    if not page_ids:
        return {}
    named_ids = set()
    for batch in contents.in_batches(stored.id for stored in candidates.values()):
        # The pages are compared here, since the database would try every pair of a page and a content.
        mentions = Mention.objects.filter(content__in=batch).values_list("content", "manifest")
        named_ids |= {content_id for content_id, page_id in mentions.iterator() if page_id in page_ids}
    return {sha256: stored for sha256, stored in candidates.items() if stored.id in named_ids}


def _is_named_in(manifest_id: int | None) -> Q:
    return Q(Exists(Mention.objects.filter(manifest=manifest_id, content=OuterRef("pk"))))


def _is_saved_or_handed_down(task: Task) -> Q:
    earlier_ids = task.origin.dependencies.exclude(path="").values_list("earlier", flat=True)
    return Q(Exists(Output.objects.filter(task__in=[task.pk, *earlier_ids], content=OuterRef("pk"))))
