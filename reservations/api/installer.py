"""What a new host downloads: a script, and the agent as a wheel made from this server's own files."""

import base64
import hashlib
import io
import shlex
import zipfile
from functools import cache
from importlib import metadata
from pathlib import Path

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

import gputide
from reservations.api.hosts import server_url

WHEEL_NAME = f"gputide-{gputide.__version__}-py3-none-any.whl"


@require_safe
def script(request: HttpRequest) -> HttpResponse:
    context = {"server": shlex.quote(server_url(request)), "wheel": WHEEL_NAME}
    return render(request, "install.sh", context, content_type="text/plain; charset=utf-8")


@require_safe
def wheel(request: HttpRequest) -> HttpResponse:
    return HttpResponse(_wheel(), content_type="application/zip")


@cache
def _wheel() -> bytes:
    package, info = Path(gputide.__file__).parent, f"gputide-{gputide.__version__}.dist-info"
    needs = [line.partition(";") for line in metadata.requires("gputide") or ()]
    headers = [
        *("Metadata-Version: 2.1", "Name: gputide", f"Version: {gputide.__version__}", "Requires-Python: >=3.11"),
        *(f"Requires-Dist: {name}" for name, _, marker in needs if not marker or "'host'" in marker.replace('"', "'")),
    ]
    files = {str(path.relative_to(package.parent)): path.read_bytes() for path in sorted(package.rglob("*.py"))}
    files[f"{info}/METADATA"] = "\n".join(headers).encode()
    files[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nGenerator: gputide\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files[f"{info}/entry_points.txt"] = b"[console_scripts]\ngputide = gputide.cli:main\n"
    record = [f"{name},sha256={_digest(data)},{len(data)}" for name, data in files.items()]
    files[f"{info}/RECORD"] = "\n".join([*record, f"{info}/RECORD,,"]).encode()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
