"""A helper for tests that need a data set."""

from tests.support.archives import tar


def publish_dataset(person, content=b"x", **fields):
    """Publish a version of the data set "birds", and return it with the id of its upload."""
    upload = person.upload(tar({"file": content}))
    created = person.ok("POST", "datasets/", {"name": "birds", "upload": upload} | fields)
    return created | {"upload": upload}
