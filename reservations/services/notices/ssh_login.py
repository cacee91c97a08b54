"""The commands with which the borrower of a hold reaches its GPUs."""

import shlex
from dataclasses import dataclass

from reservations.models import Reservation, Task


@dataclass(frozen=True)
class Login:
    ssh: str
    cuda_visible_devices: str
    jupyter: str

    @property
    def export(self) -> str:
        return f"export CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES={self.cuda_visible_devices}"

    def __str__(self) -> str:
        return (
            f"Log in with:  {self.ssh}\n"
            f"Then run:     {self.export}\n"
            f"For Jupyter:  {self.jupyter}, and there: jupyter lab --no-browser --port 8888"
        )


def login(task: Task) -> Login | None:
    """Return the commands for a hold that is booked or under way, and None for any other task."""
    reservation = task.reservation
    if not task.is_hold or reservation is None or reservation.stage not in Reservation.OCCUPYING:
        return None
    host = reservation.host
    address_with_port = host.ssh_address or host.hostname or host.name
    address, _, port = address_with_port.partition(":")
    port_option = ["-p", port] if port else []
    target = f"{reservation.unix_account}@{address}"
    gpu_indices = [str(gpu.index) for gpu in host.gpus.all() if gpu.uuid in reservation.gpu_uuids]
    return Login(
        ssh=shlex.join(["ssh", *port_option, target]),
        cuda_visible_devices=",".join(gpu_indices),
        jupyter=shlex.join(["ssh", "-L", "8888:localhost:8888", *port_option, target]),
    )
