"""Each stored upload and result becomes a content. No file is moved: the files that are there become packs."""

from typing import Any

from django.db import migrations
from django.db.models import F, Max, OuterRef, Subquery

from gputide.core.errors import GputideError

_ROWS_AT_ONCE = 1000
_END_OF_TAR_BYTES = 1024


def fill_store(apps: Any, schema_editor: Any) -> None:
    if apps.get_model("reservations", "UnmergedArchive").objects.exists():
        raise GputideError("A task's result is half stored. Run the earlier version for two minutes, and upgrade then.")
    # These are left by a server that was killed while it deleted a task's files. Their archives may be gone.
    apps.get_model("reservations", "Output").objects.exclude(task__files_deleted_at=None).delete()
    for user_id in list(apps.get_model("reservations", "User").objects.values_list("pk", flat=True)):
        _take_in_uploads(apps, user_id)
        _take_in_outputs(apps, user_id)


def _take_in_uploads(apps: Any, user_id: int) -> None:
    Content = apps.get_model("reservations", "Content")
    Pack = apps.get_model("reservations", "Pack")
    PartialContent = apps.get_model("reservations", "PartialContent")
    Extent = apps.get_model("reservations", "Extent")
    for upload in list(apps.get_model("reservations", "Upload").objects.filter(user=user_id)):
        identity = {"user_id": user_id, "sha256": upload.sha256, "size_bytes": upload.size_bytes}
        extent = Extent(position=0, offset=0, size_bytes=upload.received_bytes)
        if upload.received_bytes == upload.size_bytes:
            upload.content = Content.objects.create(**identity)
            upload.save(update_fields=["content"])
            extent.content = upload.content
        else:
            extent.partial = PartialContent.objects.create(**identity, received_bytes=upload.received_bytes)
        extent.pack = Pack.objects.create(
            name=str(upload.file), user_id=user_id, size_bytes=extent.size_bytes, is_retired=not extent.size_bytes
        )
        if extent.size_bytes:
            extent.save()


def _take_in_outputs(apps: Any, user_id: int) -> None:
    Content = apps.get_model("reservations", "Content")
    Pack = apps.get_model("reservations", "Pack")
    outputs = apps.get_model("reservations", "Output").objects.filter(task__user=user_id)
    archives = outputs.values_list("archive").annotate(end=Max(F("offset") + F("size_bytes")))
    packs = [Pack(name=name, user_id=user_id, size_bytes=end + _END_OF_TAR_BYTES) for name, end in archives]
    Pack.objects.bulk_create(packs, batch_size=_ROWS_AT_ONCE)

    last_id = 0
    while batch := list(outputs.filter(pk__gt=last_id).order_by("pk")[:_ROWS_AT_ONCE]):
        _add_contents(apps, user_id, batch)
        last_id = batch[-1].pk
    same_content = Content.objects.filter(user=user_id, sha256=OuterRef("sha256"))
    outputs.update(content=Subquery(same_content.values("pk")))


def _add_contents(apps: Any, user_id: int, outputs: list[Any]) -> None:
    Content = apps.get_model("reservations", "Content")
    Extent = apps.get_model("reservations", "Extent")
    output_by_hash = {output.sha256: output for output in outputs}
    for sha256 in Content.objects.filter(user=user_id, sha256__in=output_by_hash).values_list("sha256", flat=True):
        del output_by_hash[sha256]
    new_outputs = list(output_by_hash.values())
    contents = [Content(user_id=user_id, sha256=output.sha256, size_bytes=output.size_bytes) for output in new_outputs]
    Content.objects.bulk_create(contents)
    Extent.objects.bulk_create(
        Extent(content=content, position=0, pack_id=output.archive, offset=output.offset, size_bytes=output.size_bytes)
        for content, output in zip(contents, new_outputs, strict=True)
        if output.size_bytes
    )


class Migration(migrations.Migration):
    dependencies = [
        ("reservations", "0009_store"),
    ]

    operations = [
        migrations.RunPython(fill_store),
    ]
