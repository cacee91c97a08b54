"""What a holder types to reach their GPUs."""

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
            f"For Jupyter:  {self.jupyter}, run `jupyter lab --no-browser --port 8888` there, and open its link here"
        )


def login(task: Task) -> Login | None:
    reservation = task.reservation
    if not (task.is_hold and reservation and reservation.stage in Reservation.OCCUPYING):
        return None
    host = reservation.host
    address, _, port = (host.ssh_address or host.hostname or host.name).partition(":")
    target = [*(["-p", port] if port else []), f"{reservation.unix_account}@{address}"]
    numbers = ",".join(str(gpu.index) for gpu in host.gpus.all() if gpu.uuid in reservation.gpu_uuids)
    return Login(shlex.join(["ssh", *target]), numbers, shlex.join(["ssh", "-L", "8888:localhost:8888", *target]))
