"""Starts one task as the agent would, but with no server, and exits. Only the task's supervisor is left running.

The arguments are a state folder and the task's settings as JSON.
"""

import json
import sys
import time
from pathlib import Path

from gputide.agent.environment.isolation import Unconfined
from gputide.agent.environment.provisions import Provisions
from gputide.agent.environment.sandbox import open_sandbox
from gputide.agent.state import clock, state_files
from gputide.core.protocol import Assignment, GpuReport, Grant

state_dir = Path(sys.argv[1])
settings = json.loads(sys.argv[2])

if settings["unconfined"]:
    isolation = Unconfined()
else:
    shared_folders = [Path(path) for path in settings.get("shared_folders", [])]
    isolation = open_sandbox(
        state_dir,
        network=settings.get("allow_network", False),
        allowed_hosts=settings.get("allowed_hosts", []),
        shared_folders=shared_folders,
    )
    isolation.dev_folder = Path(settings.get("dev_folder", "/dev"))
gpus = [GpuReport(uuid=f"GPU-{minor}", index=minor, model="A10", minor=minor) for minor in settings.get("minors", [])]

folder = state_files.AttemptFolder(state_dir / "attempt")
folder.path.mkdir()
isolation.create_task_folders(folder)

far_ahead = time.time() + 600
grant = Grant(
    number=1,
    gpu_uuids=[gpu.uuid for gpu in gpus],
    start_by=far_ahead,
    run_seconds=settings.get("run_seconds", 500),
    grace_seconds=settings.get("grace_seconds", 0),
    stop_by=far_ahead,
    kill_by=far_ahead,
)
booted_at = time.time() - clock.uptime() + settings.get("server_ahead_seconds", 0)
state_files.write(folder.grant_file, state_files.StoredGrant(grant, booted_at))

assignment = Assignment(
    token=state_dir.parent.name,
    task_id="task",
    attempt=1,
    start=0,
    gpu_uuids=[],
    cpus=settings.get("cpus", 2),
    memory_mib=settings.get("memory_mib", 256),
    command=settings["command"],
    env=settings.get("env", {}),
    network=settings.get("network", False),
    **settings.get("assignment", {}),
)
isolation.start(folder, assignment, gpus, Provisions())
