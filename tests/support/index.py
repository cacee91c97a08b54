"""A package index on loopback, and wheels to put in it."""

import base64
import hashlib
import io
import json
import re
import shutil
import sys
import tarfile
import tempfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import six

from gputide.agent.environment import task_python
from gputide.core.projects.requirements import package_name
from tests.support.archives import zipped
from tests.support.deployment import run_command
from tests.support.servers import start_thread

TASK_PYTHON_VERSION = next(iter(task_python.installed()))


def make_wheel(name, version, source, script=None, requires=(), more_files=()):
    """Return a wheel with one module. `script` is the name of a command that calls the module's `main`."""
    info = f"{name}-{version}.dist-info"
    requirement_lines = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    files = {
        f"{name}.py": source,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requirement_lines}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files.update(more_files)
    if script:
        files[f"{info}/entry_points.txt"] = f"[console_scripts]\n{script} = {name}:main\n"
    record = f"{info}/RECORD"
    files[record] = "".join(f"{path},,\n" for path in [*files, record])
    return zipped(files)


def make_tar(files, compression="gz"):
    """Return a tar of executable files. A Path in place of a file's text makes a link."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.mode = 0o755
            if isinstance(content, Path):
                member.type = tarfile.SYMTYPE
                member.linkname = str(content)
                tar.addfile(member)
            else:
                member.size = len(content.encode())
                tar.addfile(member, io.BytesIO(content.encode()))
    return buffer.getvalue()


class PackageIndex:
    """An index that serves `folder`, and lists the paths that it was asked for in `requests`.

    It begins with one real package: `six`, packed again from this environment. It can also serve conda packages, and
    any other file in its folder. With a `password` it asks for that, and while `is_down` it answers with an error.
    """

    def __init__(self, folder, password=""):
        self.folder = folder
        self.requests = []
        self.is_down = False
        self.add_package("six", six.__version__, Path(six.__file__).read_bytes())
        index = self

        class Handler(SimpleHTTPRequestHandler):
            def send_head(self):
                credentials = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
                if index.is_down:
                    return self.send_error(503)
                if password and credentials.partition(":")[2] != password:
                    self.send_response(401)
                    self.send_header("WWW-Authenticate", "Basic")
                    return self.end_headers()
                return super().send_head()

            def list_directory(self, path):
                """Like a real index, this gives each file's hash, which lock files keep."""
                digests = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in Path(path).glob("*.*")}
                links = [f'<a href="{name}#sha256={digest}">{name}</a>' for name, digest in digests.items()]
                self.send_response(200)
                self.send_header("Content-Type", "text/html")
                self.end_headers()
                return io.BytesIO("\n".join(links).encode())

            def log_message(self, *_):
                index.requests.append(self.path)

        self._server = ThreadingHTTPServer(
            ("127.0.0.1", 0), partial(Handler, directory=folder), bind_and_activate=False
        )
        self._server.request_queue_size = 128  # uv opens 50 connections at once.
        self._server.server_bind()
        self._server.server_activate()
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}"
        start_thread(self._server.serve_forever)

    def add_package(self, name, version, source, **options):
        self._add_file(f"{name}-{version}-py3-none-any.whl", make_wheel(name, version, source, **options))

    def add_source_package(self, name, version, setup_code=""):
        """Add a package that has no wheel. Building it runs `setup_code`, and needs setuptools in the index."""
        setup = f"{setup_code}\nimport setuptools\nsetuptools.setup(name={name!r}, version={version!r})"
        files = {f"{name}-{version}/setup.py": setup, f"{name}-{version}/{name}.py": f"print('{name} {version}')"}
        self._add_file(f"{name}-{version}.tar.gz", make_tar(files))

    def add_conda_package(self, channel, name, version, files):
        record = {"name": name, "version": version, "build": "0", "build_number": 0, "depends": [], "subdir": "noarch"}
        paths = [
            {"_path": path, "path_type": "softlink" if isinstance(content, Path) else "hardlink", "size_in_bytes": 0}
            for path, content in files.items()
        ]
        info = {
            "info/index.json": json.dumps(record),
            "info/paths.json": json.dumps({"paths": paths, "paths_version": 1}),
        }
        package = make_tar(info | files, "bz2")
        folder = self.folder / channel / "noarch"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}-{version}-0.tar.bz2").write_bytes(package)

        listing = folder / "repodata.json"
        packages = json.loads(listing.read_text())["packages"] if listing.exists() else {}
        digest = {"sha256": hashlib.sha256(package).hexdigest(), "size": len(package)}
        packages[f"{name}-{version}-0.tar.bz2"] = record | digest
        listing.write_text(json.dumps({"info": {"subdir": "noarch"}, "packages": packages}))

    def copy_packages_from(self, other):
        shutil.copytree(other.folder, self.folder, dirs_exist_ok=True)

    def download(self, *requirements, python_version=None):
        """Add real packages with their dependencies, from wherever pip is set up to get them.

        With a `python_version` they are wheels. Without, they are for this Python, and some may be source.
        """
        with tempfile.TemporaryDirectory() as scratch:
            options = [f"--dest={scratch}"]
            if python_version:
                options += [f"--python-version={python_version}", "--only-binary=:all:"]
            result = run_command([sys.executable, "-m", "pip", "download", *options, *requirements], timeout=None)
            assert result.returncode == 0, result.stderr
            for path in Path(scratch).iterdir():
                if not path.name.startswith("gputide-"):
                    self._add_file(path.name, path.read_bytes())

    def download_for_tasks(self, *requirements):
        self.download(*requirements, python_version=TASK_PYTHON_VERSION)

    def download_agent_dependencies(self, server_url, python_version):
        """Add the packages that the server's wheel of the agent requires, and no others."""
        wheel_name = httpx.get(f"{server_url}/agent/v1/served-agent").json()["wheel"]
        self.download(f"{server_url}/agent/v1/{wheel_name}", python_version=python_version)

    def _add_file(self, file_name, content):
        project_folder = self.folder / package_name(re.split(r"-\d", file_name)[0])
        project_folder.mkdir(parents=True, exist_ok=True)
        (project_folder / file_name).write_bytes(content)

    def close(self):
        self._server.shutdown()
        self._server.server_close()
