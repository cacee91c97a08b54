"""A package index on loopback, and wheels to put in it."""

import sys
import tempfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import six

from gputide.core.uv_sources import package_name
from tests.support.archives import zipped
from tests.support.deployment import run_command
from tests.support.servers import start_thread


def make_wheel(name, version, source, script=None):
    """Return a wheel with one module. `script` is the name of a command that calls the module's `main`."""
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": source,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    if script:
        files[f"{info}/entry_points.txt"] = f"[console_scripts]\n{script} = {name}:main\n"
    record = f"{info}/RECORD"
    files[record] = "".join(f"{path},,\n" for path in [*files, record])
    return zipped(files)


class PackageIndex:
    """An index that serves `folder`, and lists the paths that it was asked for in `requests`.

    It begins with one real package: `six`, packed again from this environment.
    """

    def __init__(self, folder):
        self.folder = folder
        self.add_package("six", six.__version__, Path(six.__file__).read_bytes())
        requests = []

        class Handler(SimpleHTTPRequestHandler):
            def log_message(self, *_):
                requests.append(self.path)

        self.requests = requests
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder))
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}"
        start_thread(self._server.serve_forever)

    def add_package(self, name, version, source, script=None):
        self._add_file(f"{name}-{version}-py3-none-any.whl", make_wheel(name, version, source, script))

    def download(self, *requirements, python_version):
        """Add real wheels with their dependencies, from wherever pip is set up to get them."""
        with tempfile.TemporaryDirectory() as scratch:
            options = [f"--python-version={python_version}", "--only-binary=:all:", f"--dest={scratch}"]
            result = run_command([sys.executable, "-m", "pip", "download", *options, *requirements], timeout=None)
            assert result.returncode == 0, result.stderr
            for path in Path(scratch).glob("*.whl"):
                if not path.name.startswith("gputide-"):
                    self._add_file(path.name, path.read_bytes())

    def download_agent_dependencies(self, server_url, python_version):
        """Add the packages that the server's wheel of the agent requires, and no others."""
        wheel_name = httpx.get(f"{server_url}/agent/v1/served-agent").json()["wheel"]
        self.download(f"{server_url}/agent/v1/{wheel_name}", python_version=python_version)

    def _add_file(self, file_name, content):
        project_folder = self.folder / package_name(file_name.partition("-")[0])
        project_folder.mkdir(parents=True, exist_ok=True)
        (project_folder / file_name).write_bytes(content)

    def close(self):
        self._server.shutdown()
        self._server.server_close()
