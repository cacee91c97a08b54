"""Reading every stored content, to find those that are missing or damaged."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from django.db.models import Q

from gputide.core import bundles, hashes
from reservations.models import Content, Dataset, Mention, Task, Upload, WholePage
from reservations.services.store.readers import ByteRange, Lost, Reader


@dataclass(frozen=True)
class Damage:
    content: Content
    is_missing: bool
    pack_names: list[str]

    def describe_uses(self) -> list[str]:
        """Name the results, inputs and data sets that have the content."""
        outputs = self.content.outputs.all()
        uses = [f"the result {output.path} of task {output.task_id}" for output in outputs]
        manifests = Mention.objects.filter(content=self.content).values("manifest")
        indexes = Mention.objects.filter(content__in=manifests).values("manifest")
        uploads = Upload.objects.filter(Q(content=self.content) | Q(content__in=manifests) | Q(content__in=indexes))
        uses += [f"the data set {dataset.name}" for dataset in Dataset.objects.filter(upload__in=uploads)]
        tasks = Task.objects.filter(inputs__upload__in=uploads).distinct()
        return uses + [f"an input of task {task.pk}" for task in tasks]


@dataclass
class Findings:
    content_count: int = 0
    size_bytes: int = 0
    damage: list[Damage] = field(default_factory=list)


def check() -> Findings:
    """Check all contents, and mark those that are bad. Whoever next offers such a content is asked to send it."""
    findings = Findings()
    for contents in _all_in_batches():
        with Reader(contents[0].user_id) as reader:
            ranges_by_hash = reader.locate_hashes(content.sha256 for content in contents)
            for content in contents:
                if content.sha256 not in ranges_by_hash:  # It has been deleted meanwhile.
                    continue
                findings.content_count += 1
                findings.size_bytes += content.size_bytes
                damage = _find_damage(reader, content, ranges_by_hash[content.sha256])
                _mark(content, is_damaged=damage is not None)
                if damage:
                    findings.damage.append(damage)
    return findings


def _all_in_batches() -> Iterator[list[Content]]:
    """Yield each user's contents in the order of their arrival, which is nearly that of the packs."""
    for user_id in set(Content.objects.values_list("user", flat=True).distinct()):
        remaining = Content.objects.filter(user=user_id).select_related("user").order_by("pk")
        last_id = 0
        while batch := list(remaining.filter(pk__gt=last_id)[: bundles.MAX_CONTENTS]):
            yield batch
            last_id = batch[-1].pk


def _find_damage(reader: Reader, content: Content, ranges: list[ByteRange]) -> Damage | None:
    pack_names = [byte_range.pack for byte_range in ranges]
    try:
        found_hash = hashes.sha256_of_blocks(reader.read(ranges))
    except Lost:
        return Damage(content, is_missing=True, pack_names=pack_names)
    return None if found_hash == content.sha256 else Damage(content, is_missing=False, pack_names=pack_names)


def _mark(content: Content, *, is_damaged: bool) -> None:
    if is_damaged != content.is_damaged:
        Content.objects.filter(pk=content.pk).update(is_damaged=is_damaged)
    if is_damaged:
        WholePage.objects.filter(content__mentions__content=content).delete()
