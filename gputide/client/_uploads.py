"""Uploading one file in chunks.

It is read twice, once to hash it and once to send it. It is never copied, nor held in memory as a whole.
"""

import io
import os
from pathlib import Path
from typing import IO, cast

from gputide.client._api import Api
from gputide.client._progress import OnProgress, Progress, Retries
from gputide.client._types import Upload
from gputide.core import bundles, hashes, streams
from gputide.core.errors import InputError
from gputide.core.http import Rejected, Unreachable

_RETRYABLE_CODES = ("upload_busy", "wrong_offset")


def upload(api: Api, source: Path | bytes, on_progress: OnProgress) -> Upload:
    """Send the part of the content that the server lacks.

    An upload therefore goes on where it stopped, both after a dropped connection and in a later run of the program.
    """
    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
        return _upload_file(api, file, on_progress)


def _upload_file(api: Api, file: IO[bytes], on_progress: OnProgress) -> Upload:
    size_bytes = file.seek(0, os.SEEK_END)
    file.seek(0)
    blocks = Progress(on_progress, "Reading", size_bytes).track(streams.blocks_of(file, size_bytes))
    announcement = {"sha256": hashes.sha256_of_blocks(blocks), "size_bytes": size_bytes}
    # The server answers an announcement with how much of that content it has.
    upload = api.post("uploads/", announcement)
    is_offset_known = True
    retries = Retries()
    while upload["received_bytes"] < size_bytes:
        try:
            if is_offset_known:
                offset = upload["received_bytes"]
                upload = api.put_bytes(f"uploads/{upload['id']}/", _read_chunk(file, offset, size_bytes), offset=offset)
                on_progress("Sending", upload["received_bytes"], size_bytes)
                retries.note_success()
            else:
                upload = api.post("uploads/", announcement)
                is_offset_known = True
        except (Unreachable, Rejected) as error:
            if isinstance(error, Rejected) and error.code not in _RETRYABLE_CODES:
                raise
            is_offset_known = False
            retries.wait_or_give_up(error)
    return cast(Upload, upload)


def _read_chunk(file: IO[bytes], offset: int, size_bytes: int) -> bytes:
    file.seek(offset)
    chunk = file.read(min(bundles.MAX_REQUEST_BYTES, size_bytes - offset))
    if not chunk:
        raise InputError(f"{file.name} changed while it was being sent. Try again.")
    return chunk
