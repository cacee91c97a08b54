"""A throwaway S3 server on loopback, which is SeaweedFS."""

import json
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.support import needs
from tests.support.servers import free_port
from tests.support.waiting import until

_INSTALLED_FOR_TESTS = Path(__file__).parents[2] / ".programs/bin/weed"
_BUCKET = "lab"
_KEYS = {"accessKey": "gputide", "secretKey": "a secret of the tests"}


class S3:
    """A server with one bucket, which runs inside a `with` block."""

    def __enter__(self):
        program = needs.program("weed", str(_INSTALLED_FOR_TESTS))
        self._folder = Path(tempfile.mkdtemp(prefix="gputide-s3-"))
        identity = {"name": "gputide", "credentials": [_KEYS], "actions": ["Admin", "Read", "Write", "List"]}
        (self._folder / "keys.json").write_text(json.dumps({"identities": [identity]}))
        options = {"dir": self._folder, "ip": "127.0.0.1", "s3.config": self._folder / "keys.json"}
        options |= {"master.peers": "none", "master.telemetry": "false", "master.volumeSizeLimitMB": 2000}
        options |= {"volume.max": 30, "s3.port.iceberg": 0}
        for part in ("master", "volume", "filer", "s3"):
            options |= {f"{part}.port": free_port(), f"{part}.port.grpc": free_port()}
        for part in ("filer", "s3"):
            options[f"{part}.localSocket"] = self._folder / f"{part}.sock"
        self._endpoint = f"http://127.0.0.1:{options['s3.port']}"
        command = [program, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
        with (self._folder / "log").open("wb") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self._folder)
        self.client = boto3.client(
            "s3",
            endpoint_url=self._endpoint,
            aws_access_key_id=_KEYS["accessKey"],
            aws_secret_access_key=_KEYS["secretKey"],
            region_name="us-east-1",
            config=Config(retries={"total_max_attempts": 1}),
        )
        try:
            until(self._accepts_an_object)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)

    def _accepts_an_object(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        try:
            if not self.client.list_buckets()["Buckets"]:
                self.client.create_bucket(Bucket=_BUCKET)
            self.client.put_object(Bucket=_BUCKET, Key="someone else's", Body=b"object")
        except (BotoCoreError, ClientError):
            return False
        return True

    def give_to(self, site):
        """Make a site that has not been started keep its files here, under a prefix of its own."""
        site.s3_prefix = f"gputide/{secrets.token_hex(4)}"
        site.env |= {
            "GPUTIDE_FILES_URL": f"s3://{_BUCKET}/{site.s3_prefix}",
            "AWS_ENDPOINT_URL": self._endpoint,
            "AWS_ACCESS_KEY_ID": _KEYS["accessKey"],
            "AWS_SECRET_ACCESS_KEY": _KEYS["secretKey"],
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def sizes(self, site):
        """Return the size of each of a site's objects, by its key."""
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=_BUCKET, Prefix=f"{site.s3_prefix}/")
        return {stored["Key"]: stored["Size"] for page in pages for stored in page.get("Contents", [])}

    def delete(self, key):
        self.client.delete_object(Bucket=_BUCKET, Key=key)
