"""Finding the host and the GPUs that a command names."""

import click

from gputide.client import Client, Json
from gputide.core.errors import GputideError, InputError, shown

gpus_option = click.option("--gpus", metavar="LIST", help="Only these, by index or UUID, such as 0,1,2.")


def find_host(client: Client, name_or_id: str) -> Json:
    for host in client.each("hosts/"):
        if name_or_id in (host["id"], host["name"]):
            return host
    raise GputideError(f"There is no host {shown(name_or_id)}. `gputide hosts` lists them.")


def find_gpu_uuids(host: Json, gpu_list: str | None) -> list[str] | None:
    """Return the UUIDs of the GPUs in a list of indices or UUIDs, such as `0,1`. None stands for all GPUs."""
    if gpu_list is None:
        return None
    if not host["gpus"]:
        raise InputError(f"{host['name']} has not reported its GPUs yet. Start its agent first.")
    uuid_by_name = {}
    for gpu in host["gpus"]:
        uuid_by_name[gpu["uuid"]] = gpu["uuid"]
        # The index of a missing GPU may belong to another one by now.
        if gpu["status"] != "missing":
            uuid_by_name[str(gpu["index"])] = gpu["uuid"]
    names = [name.strip() for name in gpu_list.split(",")]
    for name in names:
        if name not in uuid_by_name:
            raise InputError(f"{host['name']} has no GPU {shown(name)}. See `gputide hosts {host['name']}`.")
    return [uuid_by_name[name] for name in names]
