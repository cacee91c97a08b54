"""Measure what it costs to edit one line of a large folder and run it again, beside rsync."""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.large_data import measure_command
from benchmarks.measuring import BYTES_PER_MB
from tests.support import needs
from tests.support.deployment import Browser, Site
from tests.support.s3 import S3
from tests.support.servers import Link
from tests.support.waiting import until

EDITS = 7
LONGEST_WAIT_SECONDS = 600
FILES_IN_A_FOLDER = 500
RUN = ["run", "--time", "20m", "--yes"]
IGNORE_RULES = [f"*.kind{number}" for number in range(100)]
# This is what `gputide run` does from the moment that it looks at the folder until the server has all of it.
TIMES_THE_SENDING = """
import pathlib, time
from gputide.client import Client, _folder, _folder_uploads
client = Client()
began = time.monotonic()
_folder_uploads.send(client, _folder.select_project(pathlib.Path.cwd()), lambda *progress: None)
print(time.monotonic() - began)
"""
TRAINS_AND_CRASHES = """
import os, pathlib, time
if os.path.exists("checkpoint"):
    print("resumed with", sum(len(names) for _, _, names in os.walk("samples")), "samples")
    raise SystemExit
pathlib.Path("checkpoint").write_text("3")
with open("loss.csv", "w") as losses:
    print("step,loss", "1,0.9", "2,0.5", "3,0.25", sep="\\n", file=losses, flush=True)
    print("training", flush=True)
    while not os.path.exists("go"):
        time.sleep(0.1)
os.abort()
"""
OVERWRITES_ITS_CHECKPOINT = """
import os, time
for step in range({count}):
    with open("checkpoint", "wb") as file:
        file.write(os.urandom({size_bytes}))
    with open("loss.csv", "a") as file:
        print(step, 1 / (step + 1), sep=",", file=file)
    time.sleep(1)
"""


def write_project(project: Path, *, file_count: int, size_bytes: int) -> None:
    project.mkdir()
    (project / ".gitignore").write_text("\n".join(IGNORE_RULES))
    (project / "train.py").write_text("print('trained')\n")
    for number in range(file_count):
        path = project / f"samples/{number // FILES_IN_A_FOLDER:03}/{number:06}.bin"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(size_bytes // file_count))


def edit(project: Path) -> None:
    with (project / "train.py").open("a") as script:
        script.write(f"# {time.monotonic_ns()}\n")


def seconds_of(command: list, **options: object) -> float:
    began = time.monotonic()
    subprocess.run(command, check=True, capture_output=True, **options)
    return time.monotonic() - began


def measure_times(site: Site, project: Path) -> None:
    """The three ways take turns, each after an edit of its own. The booked tasks are not due, so nothing else runs."""
    rsync = [needs.program("rsync"), "--archive", "--filter=:- .gitignore", f"{project}/", site.folder / "copy"]
    subprocess.run(rsync, check=True)
    os.sync()
    in_project = {"env": site.cli_environment(), "cwd": project}
    seconds: dict[str, list[float]] = {"rsync": [], "sending": [], "the whole of `run --detach`": []}
    for _ in range(EDITS):
        edit(project)
        seconds["rsync"].append(seconds_of(rsync))
        edit(project)
        seconds["sending"].append(
            float(subprocess.check_output([site.program[0], "-c", TIMES_THE_SENDING], **in_project))
        )
        edit(project)
        booking = [*site.program, *RUN, "--detach", "--begin", "now+2h", "python", "train.py"]
        seconds["the whole of `run --detach`"].append(seconds_of(booking, **in_project))
    for name, values in seconds.items():
        print(f"  {name}: median {statistics.median(values):.2f} s, from {min(values):.2f} to {max(values):.2f}")


def measure_bytes(site: Site, project: Path) -> None:
    (host,) = site.hosts
    direct_url = site.url
    with closing(Link(site.port)) as laptops_link:
        site.url = laptops_link.url
        carried_before = host.link.carried_bytes
        edit(project)
        print(f"  run after an edit: {measure_command(site, [*RUN, 'python', 'train.py'], cwd=project)}")
        site.url = direct_url
    laptop_kb = laptops_link.carried_bytes / 1000
    host_kb = (host.link.carried_bytes - carried_before) / 1000
    print(f"  it moved {laptop_kb:.0f} kB to and from the laptop, and {host_kb:.0f} kB to and from the host")


def measure_watching_and_resuming(site: Site, project: Path, *, file_count: int) -> None:
    browser = Browser(site)
    browser.set_password(site.password_link("bo"), "a long enough password")
    (project / "train.py").write_text(TRAINS_AND_CRASHES)
    task_id = site.json(*RUN, "--detach", "python", "train.py", cwd=project)["id"]
    until(lambda: b"training" in site.borrower.log(task_id), LONGEST_WAIT_SECONDS)
    site.borrower.until(task_id, state="running")
    began = time.monotonic()
    until(lambda: "loss goes from 0.9 to 0.25" in browser.get(f"/tasks/{task_id}/now/").text, every=0.2)
    print(f"  the running task's loss curve showed after {time.monotonic() - began:.1f} s")

    site.hosts[0].create_go_file()
    assert site.borrower.final(task_id)["state"] == "failed"
    print(f"  resuming after its crash: {measure_command(site, ['rerun', '--resume', task_id], cwd=project)}")
    resumed_id = site.borrower.results("tasks/")[0]["id"]
    assert site.borrower.log(resumed_id) == f"resumed with {file_count} samples\n".encode()


def measure_checkpoints(site: Site, *, count: int, size_bytes: int) -> None:
    stored_before = site.stored_bytes()
    script = OVERWRITES_ITS_CHECKPOINT.format(count=count, size_bytes=size_bytes)
    task_id = site.borrower.submit(site.hosts[0], script, resumable=True, time_seconds=1200)
    most_bytes = 0
    while not site.borrower.task(task_id)["final"]:
        most_bytes = max(most_bytes, site.stored_bytes() - stored_before)
        time.sleep(0.02)
    final_bytes = site.stored_bytes() - stored_before
    print(
        f"  a checkpoint of {size_bytes / BYTES_PER_MB:.0f} MB, overwritten {count} times: the server had at most "
        f"{most_bytes / size_bytes:.2f} times its size, and {final_bytes / size_bytes:.2f} times at the end"
    )


def measure(*, file_count: int, gigabytes: float, on_s3: bool) -> None:
    print(f"{gigabytes} GB in {file_count:,} files, {'on S3' if on_s3 else 'in the data folder'}", flush=True)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        site = Site(scratch, snapshot_seconds=1)
        site.stored_bytes = site.bytes_in_data_folder
        if on_s3:
            s3 = stack.enter_context(S3())
            s3.give_to(site)
            site.stored_bytes = lambda: sum(s3.sizes(site).values())
        stack.enter_context(site)
        site.add_host(relayed=True)
        measure_checkpoints(site, count=12, size_bytes=20 * BYTES_PER_MB)

        project = scratch / "project"
        write_project(project, file_count=file_count, size_bytes=round(gigabytes * 10**9))
        print(f"  first run: {measure_command(site, [*RUN, 'python', 'train.py'], cwd=project)}", flush=True)
        measure_bytes(site, project)
        measure_watching_and_resuming(site, project, file_count=file_count)
        site.hosts[0].until_idle()
        measure_times(site, project)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--files", type=int, default=20_000)
    parser.add_argument("--s3", action="store_true", help="Keep the files in SeaweedFS.")
    options = parser.parse_args()
    measure(file_count=options.files, gigabytes=options.gigabytes, on_s3=options.s3)


if __name__ == "__main__":
    main()
