"""Receiving the contents that a user sends for a folder. They are kept for a day, unless a manifest names them."""

from functools import partial
from typing import IO

from django.db import transaction

from reservations.models import User
from reservations.services.store import contents, partials


def receive_bundle(user: User, body: IO[bytes]) -> list[str]:
    """Store a bundle's contents, and return the hashes that came with other bytes than theirs."""
    bundle = contents.read_bundle(body)
    new_data = contents.select_new(user.pk, bundle.data_by_hash)
    with transaction.atomic():
        contents.check_room(user, sum(len(data) for data in new_data.values()))
    contents.store_small(user.pk, new_data)
    return bundle.damaged_hashes


def receive_chunk(user: User, sha256: str, chunk: IO[bytes], *, chunk_bytes: int, offset: int, size_bytes: int) -> int:
    """Store a chunk of a large content, and return how many of its bytes the server has."""
    contents.check_size(size_bytes)
    if contents.of_user(user.pk).filter(sha256=sha256, size_bytes=size_bytes).exists():
        return size_bytes
    partial_content = partials.begin(user.pk, sha256, size_bytes, check_room=partial(contents.check_room, user))
    return partials.append(partial_content, offset, chunk, chunk_bytes)
