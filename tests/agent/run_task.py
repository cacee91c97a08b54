"""Starts one task as the agent would, with no server, and exits. Only its supervisor is left."""

import json
import sys
import time
from pathlib import Path

from gputide.agent.environment.isolation import Provisions, Unconfined
from gputide.agent.environment.sandbox import open_sandbox
from gputide.agent.state import clock, state_files
from gputide.core.protocol import Assignment, GpuReport, Grant

state_dir, spec = Path(sys.argv[1]), json.loads(sys.argv[2])
if spec["unconfined"]:
    isolation = Unconfined()
else:
    shared = [Path(path) for path in spec.get("share", ())]
    isolation = open_sandbox(state_dir, network=spec.get("allow_network", False), shared_folders=shared)
    isolation.devices = Path(spec.get("devices", "/dev"))
gpus = [GpuReport(f"GPU-{minor}", minor, "A10", minor=minor) for minor in spec.get("minors", ())]
folder, far = state_files.AttemptFolder(state_dir / "attempt"), time.time() + 600
folder.path.mkdir()
isolation.furnish(folder)
grant = Grant(1, [gpu.uuid for gpu in gpus], far, spec.get("run", 500), spec.get("grace", 0), far, far)
state_files.write(
    folder.grant_file, state_files.HeldGrant(grant, time.time() - clock.uptime() + spec.get("server_ahead", 0))
)
assignment = Assignment(
    state_dir.parent.name,
    "task",
    1,
    0,
    [],
    spec.get("cpus", 2),
    spec.get("memory_mib", 256),
    spec["command"],
    spec.get("env", {}),
    spec.get("network", False),
    **spec.get("assignment", {}),
)
isolation.start(folder, assignment, gpus, Provisions())
