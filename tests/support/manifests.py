"""Manifests and bundles, built from files in memory."""

import hashlib
import io

from gputide.core import bundles, manifests
from gputide.core.manifests import Entry


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def file_entries(files, **fields):
    """Return an entry for each file. `files` maps names to contents."""
    return [Entry(name, sha256=sha256(data), size_bytes=len(data), **fields) for name, data in files.items()]


def by_hash(contents):
    return {sha256(content): content for content in contents}


def pages_of(entries):
    return by_hash(manifests.split_into_pages(entries))


def bundle(contents):
    return b"".join(bundles.header(sha256(content), len(content)) + content for content in contents)


def unbundle(data):
    """Return the contents of a bundle, sorted."""
    return sorted(b"".join(blocks) for _, blocks in bundles.read(io.BytesIO(data)))


def send_contents(http, route, contents):
    """Send contents as a client or an agent does, with one of Django's test clients."""
    small = [(content, len(content)) for content in contents if len(content) <= bundles.MAX_SMALL_BYTES]
    for group in bundles.in_groups(small, max_bytes=bundles.MAX_REQUEST_BYTES):
        response = http.put(route, bundle(group))
        assert response.json() == {"damaged": []}
    for content in contents:
        if len(content) > bundles.MAX_SMALL_BYTES:
            response = http.put(f"{route}{sha256(content)}/?size_bytes={len(content)}", content)
            assert response.json() == {"received_bytes": len(content)}
