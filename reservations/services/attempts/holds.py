"""The Unix accounts with which holders log in to a host, and the people who use a held GPU out of turn.

A squatter is someone else who is on a GPU during a hold. A holder overstays by being on it after their hold has ended.
"""

from collections.abc import Mapping
from datetime import datetime

from gputide.core.errors import shown
from gputide.core.protocol import GpuReport, HostReport
from reservations.messages import HostMessage, Message
from reservations.models import Host, Notice, Reservation
from reservations.services.base import events, locks, user_lookup
from reservations.services.base.errors import Invalid
from reservations.services.notices import notifying

_MAX_SQUATTERS_PER_HOLD = 20


def map_accounts(host: Host, accounts: Mapping[str, str | None]) -> None:
    """Set users' Unix accounts on a host, by username. None removes an account, and other users keep theirs."""
    for username, account_name in accounts.items():
        user = user_lookup.find_user(username, field="accounts")
        if user is None:
            raise Invalid("accounts", f"There is no user {shown(username)}.")
        if account_name == "root":
            raise Invalid("accounts", "Holds cannot tell root's processes from the host's own. Name another account.")
        if account_name:
            host.accounts.update_or_create(user=user, defaults={"name": account_name})
            planned_holds = host.reservations.filter(user=user, task__is_hold=True, stage=Reservation.Stage.PLANNED)
            planned_holds.update(unix_account=account_name)
        else:
            host.accounts.filter(user=user).delete()


def report_squatters(locked_host: Host, report: HostReport) -> None:
    """Tell the holder and the owners of each squatter, once for each hold. No process is touched."""
    if not any(gpu.processes for gpu in report.gpus):
        return
    for hold in locks.reservations(locked_host, stage=Reservation.Stage.GRANTED, task__is_hold=True):
        for gpu in report.gpus:
            if gpu.uuid in hold.gpu_uuids:
                _report_new_squatters(hold, gpu)


def _report_new_squatters(hold: Reservation, gpu: GpuReport) -> None:
    accounts_on_gpu = set()
    for process in gpu.processes or ():
        if process.compute and not process.task_id:
            accounts_on_gpu.add(process.user or "an unknown account")
    known_accounts = {hold.unix_account, *hold.squatters}
    for account in sorted(accounts_on_gpu - known_accounts):
        if len(hold.squatters) >= _MAX_SQUATTERS_PER_HOLD:
            return
        hold.squatters.append(account)
        hold.save()
        message = HostMessage.PROCESS_ON_HELD_GPU(account=account, index=gpu.index, holder=str(hold.user))
        _tell_holder_and_owners(hold, "squatter", message)


def overstayed(host: Host, report: HostReport, since: datetime) -> set[str]:
    """Return the UUIDs of the GPUs that still have a process of a holder whose hold has ended after `since`."""
    ended_holds = host.reservations.filter(ended_at__gte=since).exclude(unix_account="")
    held_gpus_and_accounts: set[tuple[str, str]] = set()
    for gpu_uuids, account in ended_holds.values_list("gpu_uuids", "unix_account"):
        held_gpus_and_accounts.update((uuid, account) for uuid in gpu_uuids)

    overstayed_uuids = set()
    for gpu in report.gpus:
        for process in gpu.processes or ():
            if process.compute and (gpu.uuid, process.user) in held_gpus_and_accounts:
                overstayed_uuids.add(gpu.uuid)
    return overstayed_uuids


def report_overstay(hold: Reservation) -> None:
    if hold.host.ends_holds:
        message = HostMessage.OVERSTAY_ENDED(account=hold.unix_account)
    else:
        message = HostMessage.OVERSTAY_LEFT_ALONE(account=hold.unix_account)
    _tell_holder_and_owners(hold, "overstay", message)


def _tell_holder_and_owners(hold: Reservation, event_kind: str, message: Message) -> None:
    events.record(hold.task, event_kind, message)
    notifying.tell_borrower(hold.task, Notice.Kind.CONFLICT, message)
    notifying.alert_owners(hold.host, event_kind, message)
