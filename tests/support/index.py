"""A package index on loopback, which begins with one real package: `six`, packed again from this environment."""

import subprocess
import sys
import tempfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import six

from gputide.core.uv_sources import package_name
from tests.support.archives import zipped


def wheel(name, version, source, script=None):
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": source,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    if script:
        files[f"{info}/entry_points.txt"] = f"[console_scripts]\n{script} = {name}:main\n"
    return zipped(files | {f"{info}/RECORD": "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])})


def download(folder, *requirements, python_version):
    """Put wheels into an index's folder, from wherever pip is set to get them."""
    with tempfile.TemporaryDirectory() as scratch:
        options = [f"--python-version={python_version}", "--only-binary=:all:", f"--dest={scratch}"]
        done = subprocess.run([sys.executable, "-m", "pip", "download", *options, *requirements], capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        for path in Path(scratch).glob("*.whl"):
            if not path.name.startswith("gputide-"):
                add(folder, path.name, path.read_bytes())


def download_for_the_agent(folder, server_url, python_version):
    """What the server's wheel says that it needs, and nothing more."""
    name = httpx.get(f"{server_url}/agent/v1/served-agent").json()["wheel"]
    download(folder, f"{server_url}/agent/v1/{name}", python_version=python_version)


def add(folder, file_name, content):
    project = folder / package_name(file_name.partition("-")[0])
    project.mkdir(parents=True, exist_ok=True)
    (project / file_name).write_bytes(content)


class PackageIndex:
    def __init__(self, folder):
        self.folder = folder
        packed = wheel("six", six.__version__, Path(six.__file__).read_bytes())
        add(folder, f"six-{six.__version__}-py3-none-any.whl", packed)
        self.requests = requests = []

        class Handler(SimpleHTTPRequestHandler):
            def log_message(self, *_):
                requests.append(self.path)

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder))
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
