"""Holds: who may log in to a host, and who is on a held card out of turn."""

from collections.abc import Mapping
from datetime import datetime

from gputide.core.errors import shown
from gputide.core.protocol import HostReport
from reservations.messages import HostMessage, Message
from reservations.models import Host, Notice, Reservation, User
from reservations.services.base import events, locks
from reservations.services.base.errors import Invalid
from reservations.services.notices import notifying

_MAX_SQUATTERS = 20


def map_accounts(host: Host, accounts: Mapping[str, str | None]) -> None:
    """From usernames to Unix accounts. None takes one away, and whoever is not named stays as they are."""
    for username, name in accounts.items():
        if (user := User.objects.filter(username=username).first()) is None:
            raise Invalid("accounts", f"There is no user {shown(username)}.")
        if name == "root":
            raise Invalid("accounts", "Holds cannot tell root's processes from the host's own. Name another account.")
        if name:
            host.accounts.update_or_create(user=user, defaults={"name": name})
            host.reservations.filter(user=user, task__is_hold=True, stage=Reservation.Stage.PLANNED).update(
                unix_account=name
            )
        else:
            host.accounts.filter(user=user).delete()


def report_squatters(locked_host: Host, report: HostReport) -> None:
    """Once for each account and hold. Nobody's process is touched."""
    if not any(gpu.processes for gpu in report.gpus):
        return
    for hold in locks.reservations(locked_host, stage=Reservation.Stage.GRANTED, task__is_hold=True):
        for gpu in (gpu for gpu in report.gpus if gpu.uuid in hold.gpu_uuids):
            others = {p.user or "an unknown account" for p in gpu.processes or () if p.compute and not p.task_id}
            for account in sorted(others - {hold.unix_account, *hold.squatters}):
                if len(hold.squatters) < _MAX_SQUATTERS:
                    hold.squatters.append(account)
                    hold.save()
                    _tell_both(
                        hold,
                        "squatter",
                        HostMessage.PROCESS_ON_HELD_GPU(account=account, index=gpu.index, holder=str(hold.user)),
                    )


def overstayed(host: Host, report: HostReport, since: datetime) -> set[str]:
    """The cards that still have a process of someone whose hold on them has ended since then."""
    ended = host.reservations.filter(ended_at__gte=since).exclude(unix_account="")
    held = {(uuid, account) for uuids, account in ended.values_list("gpu_uuids", "unix_account") for uuid in uuids}
    return {gpu.uuid for gpu in report.gpus for p in gpu.processes or () if p.compute and (gpu.uuid, p.user) in held}


def report_overstay(hold: Reservation) -> None:
    if hold.host.ends_holds:
        message = HostMessage.OVERSTAY_ENDED(account=hold.unix_account)
    else:
        message = HostMessage.OVERSTAY_LEFT_ALONE(account=hold.unix_account)
    _tell_both(hold, "overstay", message)


def _tell_both(hold: Reservation, kind: str, message: Message) -> None:
    events.record(hold.task, kind, message)
    notifying.tell(hold.task, Notice.Kind.CONFLICT, message)
    notifying.alert(hold.host, kind, message)
