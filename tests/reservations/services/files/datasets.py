from tests.support.archives import tar


def dataset(person, content=b"x", **more):
    upload = person.upload(tar({"file": content}))
    return person.ok("POST", "datasets/", {"name": "birds", "upload": upload} | more) | {"upload": upload}
