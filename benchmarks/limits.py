"""Input at a usual size, at ten times that, and past its stated limit, on a server whose memory is capped."""

import argparse
import io
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import httpx
import psutil

from benchmarks.large_data import resident
from tests.support.archives import tar
from tests.support.deployment import GPUTIDE, Api, Site, from_now

CAP_MIB = 1536
TASK = {"command": ["true"], "time_seconds": 60, "not_before": from_now(60 * 86400)}

Send = Callable[[], httpx.Response]


def cases(api: Api, host: str) -> dict[str, tuple[int, int, Callable[[int], Send]]]:
    """By name: the usual size, one past the limit, and what prepares a request of a size."""

    def post(path: str, **options: object) -> Send:
        request = api.build_request("POST", path, **options)
        request.read()
        return lambda: api.send(request)

    def task(**fields: object) -> Send:
        return post("tasks/", json=TASK | fields)

    def archive(count: int) -> Send:
        upload = api.upload(tar({f"{n % 100}/{n}": b"" for n in range(count)}))
        return task(inputs=[{"upload": upload, "unpack": True}])

    def calendar(count: int) -> Send:
        starts = (time.strftime("%Y%m%dT%H%M00Z", time.gmtime(time.time() + 3600 * n)) for n in range(count))
        events = "".join(f"BEGIN:VEVENT\nUID:{at}\nDTSTART:{at}\nDURATION:PT30M\nEND:VEVENT\n" for at in starts)
        files = {"file": f"BEGIN:VCALENDAR\n{events}END:VCALENDAR\n".encode()}
        return post(f"hosts/{host}/calendars/", files=files, data={"name": "a", "timezone": "UTC", "kind": "blackout"})

    def history(count: int) -> Send:
        rows = "".join(f"{1_700_000_000 + n},ann,w{count},{n % 900 + 1}\n" for n in range(count))
        return post("history/imports/", files={"file": f"submitted_at,user,workload,run_seconds\n{rows}".encode()})

    def upload(mib: int) -> Send:
        if mib > 1000:
            return post("uploads/", json={"sha256": "a" * 64, "size_bytes": mib * 2**20})
        # As a file, since the client takes quadratic time to send one large string.
        return lambda: api.post("uploads/", files={"file": io.BytesIO(bytes(mib * 2**20))})

    def stretches(days: int) -> Send:
        return lambda: api.get(f"hosts/{host}/availability/", params={"to": from_now(days * 86400)})

    first = api.upload(b"")
    return {
        "a request, KiB": (100, 100_000, lambda kib: task(command=["a" * 1024] * kib)),
        "arguments": (500, 200_000, lambda count: task(command=["a"] * count)),
        "variables": (20, 100_000, lambda count: task(env={f"A{n}": "" for n in range(count)})),
        "inputs": (100, 30_000, lambda count: task(inputs=[{"upload": first, "path": str(n)} for n in range(count)])),
        "an array": (1000, 2**31 - 1, lambda count: task(array={"indices": f"1-{count}"})),
        "a bulk request": (100, 15_000, lambda count: post("tasks/bulk/", json={"tasks": [TASK] * count})),
        "an upload, MiB": (30, 200_000, upload),
        "an archive's entries": (10_000, 200_000, archive),
        "a calendar's events": (500, 12_000, calendar),
        "imported runs": (5000, 500_000, history),
        "availability, days": (30, 3000, stretches),
    }


def measure(server: psutil.Process, send: Send) -> tuple[int, str]:
    """The growth is that of the server's own process."""
    Path(f"/proc/{server.pid}/clear_refs").write_text("5")
    before, began = resident(server)[server.pid], time.perf_counter()
    status = send().status_code
    seconds, grown = time.perf_counter() - began, (resident(server)[server.pid] - before) / 1e6
    return status, f"{seconds:6.2f} s {grown:4.0f} MB"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    program = ["prlimit", f"--data={CAP_MIB * 2**20}", *GPUTIDE]
    with tempfile.TemporaryDirectory() as folder, Site(Path(folder), program=program) as site:
        api, server, host = site.add_user("root", "--admin"), psutil.Process(site.server.popen.pid), site.add_host()
        api.ok("POST", "tasks/", TASK)
        print(f"{'':22}{'usual':>8}{'':18}{'ten times':18}past the limit")
        for name, (usual, past, prepare) in cases(api, host.id).items():
            statuses, figures = zip(
                *(measure(server, prepare(size)) for size in (usual, 10 * usual, past)), strict=True
            )
            print(f"{name:22}{usual:8,}{'  '.join(figures)}  {statuses}", flush=True)
            assert max(statuses[:2]) < 300 <= 400 <= statuses[2] < 500


if __name__ == "__main__":
    main()
