"""Send input at a usual size, at ten times that size and past its limit, to a server whose memory is capped."""

import argparse
import io
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import psutil

from benchmarks.measuring import BYTES_PER_MB, peak_memory_by_pid, reset_peak_memory
from gputide.core.units import DAY, HOUR
from tests.support.archives import tar
from tests.support.deployment import GPUTIDE, Api, Site, from_now

MIB = 2**20
MEMORY_CAP_BYTES = 1536 * MIB
# A larger upload is only announced, which is enough for the server to refuse it.
LARGEST_SENT_UPLOAD_MIB = 1000
FIRST_IMPORTED_RUN_AT = 1_700_000_000
# The task is not due for two months, so it never runs.
TASK = {"command": ["true"], "time_seconds": 60, "not_before": from_now(60 * DAY)}

Send = Callable[[], httpx.Response]


class Case(NamedTuple):
    name: str
    prepare: Callable[[int], Send]
    usual: int
    past_limit: int


class Requests:
    """Each public method prepares a request of a size, and returns a function that sends it. Only that is timed."""

    def __init__(self, api: Api, host_id: str) -> None:
        self._api = api
        self._host_id = host_id
        self._empty_upload_id = api.upload(b"")

    def large_body(self, kib: int) -> Send:
        return self._submit_task(command=["a" * 1024] * kib)

    def arguments(self, count: int) -> Send:
        return self._submit_task(command=["a"] * count)

    def variables(self, count: int) -> Send:
        return self._submit_task(env={f"A{number}": "" for number in range(count)})

    def inputs(self, count: int) -> Send:
        inputs = [{"upload": self._empty_upload_id, "path": str(number)} for number in range(count)]
        return self._submit_task(inputs=inputs)

    def array(self, count: int) -> Send:
        return self._submit_task(array={"indices": f"1-{count}"})

    def bulk_tasks(self, count: int) -> Send:
        return self._post("tasks/bulk/", json={"tasks": [TASK] * count})

    def upload(self, mib: int) -> Send:
        if mib > LARGEST_SENT_UPLOAD_MIB:
            return self._post("uploads/", json={"sha256": "a" * 64, "size_bytes": mib * MIB})

        def send() -> httpx.Response:
            # The content goes as a file, because the client takes quadratic time to send one large string.
            file = io.BytesIO(bytes(mib * MIB))
            return self._api.post("uploads/", files={"file": file})

        return send

    def archive_entries(self, count: int) -> Send:
        files = {f"{number % 100}/{number}": b"" for number in range(count)}
        upload_id = self._api.upload(tar(files))
        return self._submit_task(inputs=[{"upload": upload_id, "unpack": True}])

    def calendar_events(self, count: int) -> Send:
        events = []
        for number in range(count):
            start = time.strftime("%Y%m%dT%H%M00Z", time.gmtime(time.time() + number * HOUR))
            events.append(f"BEGIN:VEVENT\nUID:{start}\nDTSTART:{start}\nDURATION:PT30M\nEND:VEVENT\n")
        calendar = f"BEGIN:VCALENDAR\n{''.join(events)}END:VCALENDAR\n"
        fields = {"name": "a", "timezone": "UTC", "kind": "blackout"}
        return self._post(f"hosts/{self._host_id}/calendars/", files={"file": calendar.encode()}, data=fields)

    def imported_runs(self, count: int) -> Send:
        lines = ["submitted_at,user,workload,run_seconds\n"]
        for number in range(count):
            run_seconds = number % 900 + 1
            lines.append(f"{FIRST_IMPORTED_RUN_AT + number},ann,w{count},{run_seconds}\n")
        return self._post("history/imports/", files={"file": "".join(lines).encode()})

    def availability(self, days: int) -> Send:
        return lambda: self._api.get(f"hosts/{self._host_id}/availability/", params={"to": from_now(days * DAY)})

    def _submit_task(self, **fields: object) -> Send:
        return self._post("tasks/", json=TASK | fields)

    def _post(self, path: str, **options: Any) -> Send:
        request = self._api.build_request("POST", path, **options)
        request.read()  # This encodes the body now, before the timing starts.
        return lambda: self._api.send(request)


def list_cases(requests: Requests) -> list[Case]:
    return [
        Case("a request, KiB", requests.large_body, usual=100, past_limit=100_000),
        Case("arguments", requests.arguments, usual=500, past_limit=200_000),
        Case("variables", requests.variables, usual=20, past_limit=100_000),
        Case("inputs", requests.inputs, usual=100, past_limit=30_000),
        Case("an array", requests.array, usual=1000, past_limit=2**31 - 1),
        Case("a bulk request", requests.bulk_tasks, usual=100, past_limit=15_000),
        Case("an upload, MiB", requests.upload, usual=30, past_limit=200_000),
        Case("an archive's entries", requests.archive_entries, usual=10_000, past_limit=200_000),
        Case("a calendar's events", requests.calendar_events, usual=500, past_limit=12_000),
        Case("imported runs", requests.imported_runs, usual=5000, past_limit=500_000),
        Case("availability, days", requests.availability, usual=30, past_limit=3000),
    ]


def measure_request(server: psutil.Process, send: Send) -> tuple[int, str]:
    """Return the reply's status, and a table cell with its time and the growth of the server's own process."""
    reset_peak_memory(server.pid)
    bytes_before = peak_memory_by_pid(server)[server.pid]
    began = time.perf_counter()
    status = send().status_code
    seconds = time.perf_counter() - began
    grown_bytes = peak_memory_by_pid(server)[server.pid] - bytes_before
    return status, f"{seconds:6.2f} s {grown_bytes / BYTES_PER_MB:4.0f} MB"


def measure_case(server: psutil.Process, case: Case) -> None:
    """Print the case's row of the table, and check that only the size past the limit is refused."""
    statuses = []
    cells = []
    for size in (case.usual, 10 * case.usual, case.past_limit):
        status, cell = measure_request(server, case.prepare(size))
        statuses.append(status)
        cells.append(cell)
    print(f"{case.name:22}{case.usual:8,}{'  '.join(cells)}  {tuple(statuses)}", flush=True)

    usual_status, tenfold_status, past_limit_status = statuses
    assert usual_status < 300
    assert tenfold_status < 300
    assert 400 <= past_limit_status < 500


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    capped_program = ["prlimit", f"--data={MEMORY_CAP_BYTES}", *GPUTIDE]
    with tempfile.TemporaryDirectory() as folder, Site(Path(folder), program=capped_program) as site:
        admin = site.add_user("root", "--admin")
        server = psutil.Process(site.server.popen.pid)
        host = site.add_host()
        admin.ok("POST", "tasks/", TASK)  # This warms the server up.
        print(f"{'':22}{'usual':>8}{'':18}{'ten times':18}past the limit")
        for case in list_cases(Requests(admin, host.id)):
            measure_case(server, case)


if __name__ == "__main__":
    main()
