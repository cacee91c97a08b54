"""A package index on loopback, with one real third-party package: `six`, packed again from this environment."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import six

from tests.support.archives import zipped


class PackageIndex:
    def __init__(self, folder):
        info = f"six-{six.__version__}.dist-info"
        files = {
            "six.py": Path(six.__file__).read_bytes(),
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: six\nVersion: {six.__version__}\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"])
        (folder / "six").mkdir(parents=True)
        (folder / f"six/six-{six.__version__}-py3-none-any.whl").write_bytes(zipped(files))
        self.requests = requests = []

        class Handler(SimpleHTTPRequestHandler):
            def log_message(self, *_):
                requests.append(self.path)

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
